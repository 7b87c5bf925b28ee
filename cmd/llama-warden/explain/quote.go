package explain

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"llama-warden/logparse"
)

// Quote is a line of the log that supports a finding.
type Quote struct {
	Line int    `json:"line"`
	Text string `json:"text"` // printable characters only

	kind logparse.Kind
}

const (
	keptQuotes  = 32
	shownQuotes = 6
	quoteLength = 400
)

func (r *run) quote(e *logparse.Event, line []byte, number int) {
	if len(r.quotes) == 0 {
		r.process = processOf(line)
	}
	if len(r.quotes) == keptQuotes {
		return
	}
	text := string(bytes.TrimSpace(line[:min(len(line), quoteLength)]))
	if e.Kind == logparse.BadArgs || e.Kind == logparse.Missing { // these repeat arguments and URLs, which may be secret
		text = "(" + e.Reason + ")"
	}
	r.quotes = append(r.quotes, Quote{number, text, e.Kind})
}

// evidence returns the first line of the deciding kind, and the different lines that follow it.
func (r *run) evidence(decided logparse.Kind) []Quote {
	first := slices.IndexFunc(r.quotes, func(q Quote) bool { return q.kind == decided })
	var shown []Quote
	for _, q := range r.quotes[max(first, 0):] {
		q.Text = printable(q.Text)
		repeated := slices.ContainsFunc(shown, func(s Quote) bool { return s.Text == q.Text })
		aftermath := len(shown) > 0 && (q.kind == logparse.LoadFailed || q.kind == logparse.Died)
		if !repeated && !aftermath && len(shown) < shownQuotes {
			shown = append(shown, q)
		}
	}
	return shown
}

// printable drops colours whole, and of any other escape the characters that a terminal would act on.
func printable(text string) string {
	var plain strings.Builder
	for part := range strings.SplitSeq(text, "\x1b") {
		if code, isSequence := strings.CutPrefix(part, "["); isSequence {
			if after, isColour := strings.CutPrefix(strings.TrimLeft(code, "0123456789;"), "m"); isColour {
				part = after
			}
		}
		plain.WriteString(part)
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, plain.String())
}
