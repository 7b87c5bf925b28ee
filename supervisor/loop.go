package supervisor

import (
	"context"
	"errors"
	"time"

	"llama-warden/internal/systemd"
	"llama-warden/supervisor/status"
)

// terminateGrace is how long an idle server gets to obey SIGTERM. It needs some tens of milliseconds.
const terminateGrace = time.Second

// next blocks until something happens, and does the housekeeping that all states share.
// It reports whether that something was done. Its error is errStop or errExited.
func next[T any](s *supervisor, done <-chan T) (value T, finished bool, err error) {
	s.publish()
	var (
		exited <-chan struct{}
		pulses <-chan pulse
	)
	if s.server != nil {
		exited, pulses = s.server.Exited(), s.server.pulses
	}
	select {
	case value = <-done:
		return value, true, nil
	case <-s.Stop:
		return value, false, errStop
	case <-exited:
		return value, false, errExited
	case now := <-s.ticker.C:
		s.tick(now)
	case fresh := <-s.sampler.results:
		s.sampler.busy = false
		s.observe(fresh)
	case p := <-pulses:
		s.server.notePulse(p)
	}
	return value, false, nil
}

func (s *supervisor) tick(now time.Time) {
	systemd.Alive()
	s.sampleIfDue(now)
	// Waits have deadlines of their own; a load has none, so it must be seen to move.
	if !s.everReady && (s.account.state != status.Loading || s.server == nil || s.server.moved()) {
		systemd.Progressing()
	}
}

// await runs work beside the loop and returns its result. If the wait is cut short, work's context is cancelled
// and work is left to end by itself, so it must not touch the supervisor.
func await[T any](s *supervisor, work func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan result, 1)
	go func() {
		value, err := work(ctx)
		done <- result{value, err}
	}()
	for {
		switch r, finished, err := next(s, done); {
		case err != nil:
			return r.value, err
		case finished:
			return r.value, r.err
		}
	}
}

// interrupted reports whether err is the loop's, and not that of the work that was awaited.
func interrupted(err error) bool { return errors.Is(err, errStop) || errors.Is(err, errExited) }

// until keeps the loop turning until done is closed.
func (s *supervisor) until(done <-chan struct{}) error {
	for {
		if _, finished, err := next(s, done); finished || err != nil {
			return err
		}
	}
}

// pause keeps the loop turning for a while.
func (s *supervisor) pause(d time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return s.until(ctx.Done())
}

// endServer stops the server and forgets it. One that may still be working is killed at once: SIGTERM never
// drains, and can leave it holding its memory for as long as a client stays.
func (s *supervisor) endServer(idle bool) error {
	process := s.dropServer().Process
	defer process.Kill()
	if idle {
		defer time.AfterFunc(terminateGrace, process.Kill).Stop()
		process.Terminate()
	} else {
		process.Kill()
	}
	return s.until(process.Exited())
}

// dropServer stops watching the server, and returns it.
func (s *supervisor) dropServer() *server {
	gone := s.server
	s.server = nil
	gone.cancelProbes()
	return gone
}
