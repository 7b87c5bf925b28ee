package child

import (
	"io"

	"llama-warden/logparse"
)

// reader takes one of the server's output streams from os/exec, which calls ReadFrom with the pipe.
type reader struct {
	io.Writer
	process *Process
	quiet   *logparse.Quiet // nil when every line is wanted
}

func (p *Process) newReader(to io.Writer, quiet bool) *reader {
	r := &reader{Writer: to, process: p}
	if quiet {
		r.quiet = logparse.NewQuiet()
	}
	return r
}

// ReadFrom folds each line into the process's summary, and passes it on.
func (r *reader) ReadFrom(pipe io.Reader) (int64, error) {
	var total int64
	err := logparse.Lines(pipe, func(piece []byte, whole bool) {
		total += int64(len(piece))
		r.process.record(piece, whole)
		if !whole || r.quiet == nil || !r.quiet.Hides(piece) {
			_, _ = r.Write(piece) // Config promises writers that neither block nor fail
		}
	})
	return total, err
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
