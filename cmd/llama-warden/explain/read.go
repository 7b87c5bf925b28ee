// Package explain diagnoses a log that it is handed, with no exit status or samples to lean on.
package explain

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"llama-warden/logparse"
)

// Read finds the last failure in a log of any length, with constant memory. It fails only if r does.
func Read(r io.Reader) (Finding, error) {
	var s scanner
	if err := logparse.Lines(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), s.piece); err != nil {
		return Finding{}, fmt.Errorf("reading the log: %w", err)
	}
	return s.finish(), nil
}

// scanner splits a log into runs, and remembers how the last ones failed.
type scanner struct {
	run      run
	newlines int
	skipping bool // the rest of a long line is quoted text

	last     *Finding // of the latest failure
	earlier  *Finding // of the latest failure before it whose cause is certain
	failures int
	served   bool // since the latest failure
}

// run is one start of a server, or one load by a program that embeds the library.
type run struct {
	log        logparse.Summary
	quotes     []Quote
	notes      []string
	process    string // the "[1234]" of a router or journal on the first failing line
	recognised bool
	loaded     bool
}

func (s *scanner) piece(text []byte, _ bool) {
	for rest := text; len(rest) > 0 && !s.skipping; {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\r")) // a terminal's capture may have no other line ending
		s.skipping = s.line(line) == logparse.Quoted && len(rest) == 0
	}
	if text[len(text)-1] == '\n' {
		s.newlines++
		s.skipping = false
	}
}

// line also unfolds a line that holds several, as Ollama's errors and JSON logs do.
func (s *scanner) line(text []byte) logparse.Kind {
	event, ok := logparse.Parse(text)
	if !ok {
		return 0
	}
	escapedNewline := []byte(`\n`)
	if !event.Kind.Failure() || !bytes.Contains(text, escapedNewline) {
		s.event(&event, text)
		return event.Kind
	}
	for part := range bytes.SplitSeq(text, escapedNewline) {
		if event, ok := logparse.Parse(part); ok {
			s.event(&event, part)
		}
	}
	return event.Kind
}

func (s *scanner) event(e *logparse.Event, line []byte) {
	if s.run.endsAt(e, line) {
		s.conclude()
		s.run = run{}
	}
	before := len(s.run.log.Failures())
	s.run.log.Add(*e)
	s.run.recognised = true
	s.run.loaded = s.run.loaded || e.Kind == logparse.Allocated
	s.served = s.served || e.Kind == logparse.Ready || e.Kind == logparse.TaskEnded

	switch after := len(s.run.log.Failures()); {
	case after > before:
		s.run.quote(e, line, s.newlines+1)
		return
	case after == 0:
		s.run.quotes = s.run.quotes[:0]
	}
	if e.Reason != "" && !e.Kind.Failure() && !slices.Contains(s.run.notes, e.Reason) {
		s.run.notes = append(s.run.notes, e.Reason)
	}
}

// endsAt reports whether e belongs after this run, or after a failure that the summary would forget
// because the log goes on.
func (r *run) endsAt(e *logparse.Event, line []byte) bool {
	has := func(match func(*logparse.Event) bool) bool {
		return slices.ContainsFunc(r.log.Failures(), func(f logparse.Event) bool { return !f.DryRun && match(&f) })
	}
	switch e.Kind {
	case logparse.Started:
		return r.loaded || r.log.Phase() == logparse.Serving || len(r.log.Failures()) > 0
	case logparse.LoadBegun, logparse.ModelOpened, logparse.Woke:
		return r.log.Phase() == logparse.Serving || has(final)
	case logparse.Ready, logparse.PromptBegun, logparse.Advanced, logparse.TaskEnded:
		if has(outlived) {
			return true
		}
		restarted := e.Kind == logparse.Ready && r.log.Phase() != logparse.Serving
		// A process says nothing after it dies, so either another is speaking or a client forged the death.
		return has(fatal) && (restarted || r.process != processOf(line))
	default:
		return false
	}
}

func fatal(f *logparse.Event) bool { return f.Kind.Fatal() }

// final is false for a bare refusal, which Ollama provokes on purpose to find a layout that fits.
func final(f *logparse.Event) bool { return f.Kind != logparse.AllocFailed || f.Phase != 0 }

// outlived is true of real failures after which the same server, or its log, carries on.
func outlived(f *logparse.Event) bool {
	return f.Phase == logparse.Serving || f.Kind == logparse.PortInUse ||
		f.Kind == logparse.ComputeFailed || f.Kind == logparse.HostKilled || f.Kind == logparse.DeviceLost
}

// processOf returns the first number in square brackets near the start of a line.
func processOf(line []byte) string {
	const prefix = 96
	for rest, found := line[:min(len(line), prefix)], true; found; {
		_, rest, _ = bytes.Cut(rest, []byte("["))
		var inside []byte
		inside, _, found = bytes.Cut(rest, []byte("]"))
		if found && len(bytes.Trim(inside, " 0123456789")) == 0 {
			return string(inside)
		}
	}
	return ""
}

func (s *scanner) conclude() {
	finding, failed := s.run.failure()
	if !failed {
		return
	}
	if s.last != nil && s.last.Certain {
		s.earlier = s.last
	}
	s.last, s.served = &finding, false
	s.failures++
}

func (s *scanner) finish() Finding {
	s.conclude()
	if s.last == nil {
		return s.run.noFailure()
	}
	f := *s.last
	if s.failures > 1 {
		f.Notes = append(f.Notes, fmt.Sprintf("this is the last of %d failures in the log", s.failures))
	}
	if s.earlier != nil && (s.earlier.Cause != f.Cause || !f.Certain) {
		f.Notes = append(f.Notes, fmt.Sprintf("an earlier failure was %s: %s", s.earlier.Cause, s.earlier.Summary))
	}
	if s.served {
		f.Notes = append(f.Notes, "the log shows a server running after this failure")
	}
	return f
}
