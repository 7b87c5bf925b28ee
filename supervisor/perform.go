package supervisor

import (
	"context"
	"fmt"

	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/lifecycle"
)

func (s *supervisor) performAll(actions []lifecycle.Action) {
	for _, action := range actions {
		s.perform(action)
	}
}

// perform never blocks, and sends no event: those come from completions.
func (s *supervisor) perform(action lifecycle.Action) {
	switch a := action.(type) {
	case lifecycle.Plan:
		s.plan(a)
	case lifecycle.Spawn:
		s.spawn()
	case lifecycle.Check:
		s.check()
	case lifecycle.Open:
		s.open()
	case lifecycle.Ready:
		s.ready()

	case lifecycle.Ping:
		s.ping(a.Timeout)
	case lifecycle.AskProgress:
		s.askProgress()
	case lifecycle.SelfTest:
		s.selfTest()

	case lifecycle.ReadEdit:
		s.readEdit()
	case lifecycle.AcceptEdit:
		s.acceptEdit(a.OnTrial)
	case lifecycle.RejectEdit:
		s.rejectEdit(a.Reason)
	case lifecycle.Revert:
		s.revert(a.Reason)

	case lifecycle.Vet:
		s.vet(a)
	case lifecycle.Drain:
		s.drain()
	case lifecycle.Hold:
		s.Gateway.Hold()
	case lifecycle.Resume:
		s.Gateway.Resume()
	case lifecycle.Disconnect:
		s.Gateway.Disconnect()
	case lifecycle.Release:
		s.release(a.Suspect)

	case lifecycle.Terminate:
		s.ifRunning(Process.Terminate)
	case lifecycle.Kill:
		s.ifRunning(Process.Kill)
	case lifecycle.Diagnose:
		s.diagnose(a)
	case lifecycle.Restart:
		s.recordRestart(a)

	case lifecycle.Leave:
		s.lock.Release()
		s.Notifier.Stopping()
	case lifecycle.Close:
		s.closeGateway()
	case lifecycle.Inform:
		s.Log.Info(a.Text)
	case lifecycle.Warn:
		s.Log.Warn(a.Text)
	default:
		panic(fmt.Sprintf("the lifecycle's action %T is not performed", action))
	}
}

// ifRunning signals the server. A stop can come between a failed Spawn and its event, and then there is none.
func (s *supervisor) ifRunning(signal func(Process)) {
	if s.server == nil {
		s.soon(lifecycle.Exited{})
		return
	}
	signal(s.server.Process)
}

// soon ends the present task with an event.
func (s *supervisor) soon(event lifecycle.Event) {
	s.beside(s.task, func(context.Context) completion { return s.then(event) })
}

func (s *supervisor) drain() {
	s.Gateway.Hold()
	drained := s.Gateway.Drained()
	s.beside(s.task, func(ctx context.Context) completion {
		select {
		case <-drained:
		case <-ctx.Done():
		}
		return s.then(lifecycle.Drained{})
	})
}

func (s *supervisor) release(suspect bool) {
	if suspect {
		s.Gateway.Down(gateway.Suspect)
	} else {
		s.Gateway.Down(gateway.Blameless)
	}
}

// closeGateway lets requests finish for as long as the present task lasts.
func (s *supervisor) closeGateway() {
	closed := make(chan struct{})
	s.closed = closed
	s.beside(s.task, func(ctx context.Context) completion {
		defer close(closed)
		_ = s.Gateway.Close(ctx) // it fails only when the task has ended
		return s.then(lifecycle.Drained{})
	})
}
