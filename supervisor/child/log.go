package child

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"llama-warden/logparse"
)

const (
	// A serving server writes a dozen lines for each request. Waking for each would cost more than forwarding the
	// request does, so its lines are left to gather for this long.
	readerRest = 10 * time.Millisecond
	// outputGrace bounds the wait for a pipe that a descendant outside the process group keeps open.
	outputGrace = time.Second
)

// read returns a pipe for the server to write to. Each line is folded into the summary and passed on.
func (p *Process) read(to io.Writer, quiet bool, redactor *strings.Replacer) (*os.File, error) {
	r, w, err := newLogPipe(p.rest)
	if err != nil {
		return nil, err
	}
	filter := logparse.NewQuiet()
	p.readers.Go(func() {
		defer r.Close()
		// A pipe has no errors to report, and Config promises writers that have none.
		_ = logparse.Lines(r, func(piece []byte, whole bool) {
			if !p.ready.Load() {
				piece = []byte(redactor.Replace(string(piece)))
			}
			p.record(piece, whole)
			if hidden := quiet && whole && filter.Hides(piece); !hidden {
				_, _ = to.Write(piece)
			}
		})
	})
	return w, nil
}

type tagger struct {
	to      io.Writer
	of      *Process
	midLine bool
}

// Write takes one line, or a piece of a long one.
func (t *tagger) Write(piece []byte) (int, error) {
	line := piece
	if <-t.of.started; !t.midLine {
		line = fmt.Appendf(nil, "[%5d] %s", t.of.pid, piece)
	}
	t.midLine = !bytes.HasSuffix(piece, []byte("\n"))
	_, err := t.to.Write(line)
	return len(piece), err
}

// rest is over at once while the server starts or after it has exited, when somebody waits for each line.
func (p *Process) rest() {
	if p.ready.Load() {
		select {
		case <-time.After(readerRest):
		case <-p.ended:
		}
	}
}

// finishReading waits for the last lines of a server that has exited.
func (p *Process) finishReading() {
	p.ready.Store(false)
	close(p.ended)
	done := make(chan struct{})
	go func() {
		p.readers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(outputGrace):
	}
}

func (p *Process) record(piece []byte, whole bool) {
	var (
		event logparse.Event
		found bool
	)
	if whole {
		event, found = logparse.Parse(piece)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.printed += uint64(len(piece))
	if !found {
		return
	}
	p.log.Add(event)
	if event.Kind == logparse.Ready {
		select {
		case p.listening <- struct{}{}:
		default:
		}
	}
}

// Listening receives when the log says that the server has loaded. It is a hint to ask the server, no more.
func (p *Process) Listening() <-chan struct{} { return p.listening }

// MarkReady notes that clients can reach the server, and so can write into its log.
func (p *Process) MarkReady() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.MarkReady()
	p.ready.Store(true)
}

// Log is what the server's output has said so far.
func (p *Process) Log() logparse.Summary {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Clone()
}

// Effort is a count that changes while the server prints, reads, downloads or allocates, and rests while it is stuck.
func (p *Process) Effort() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.printed + kernelEffort(p.pid)
}
