// Package supervisor keeps one llama-server alive.
//
// One goroutine owns the state machine. Each state is a method that returns the next:
//
//	planning -> loading -> serving -> (planned restart) -> planning
//	   ^  \-> waiting         |
//	   +------ recovering <---+ the server exits, in any state
//
// Whatever may block runs beside the loop through await, so that signals, the watchdog and `status` are always
// served. The decisions themselves are pure, and live in the planner and in the packages below this one.
package supervisor

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"llama-warden/internal/nvml"
	"llama-warden/internal/output"
	"llama-warden/internal/systemd"
	"llama-warden/llama"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/cardlock"
	"llama-warden/supervisor/control"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/settings"
	"llama-warden/supervisor/status"
	"llama-warden/supervisor/survey"
)

// Config is what the supervisor works with. It owns none of it but the gateway, which it closes.
type Config struct {
	Version  string
	Settings settings.Settings
	Launch   llama.Launch // as typed
	// Reread returns the settings and their launch as the config file now has them.
	Reread func(ctx context.Context, current llama.Launch) (settings.Settings, llama.Launch, error)

	Address, Socket string   // the public side, and where the server listens
	Hosts           []string // that the public side listens on
	Gateway         *gateway.Gateway
	GPUs            *nvml.Monitor
	Board           *control.Board
	Log             hclog.Logger
	Stdout, Stderr  *output.Stream

	// Stop asks for a drain and an exit; a second value skips the drain. Reload asks for Reread.
	Stop   <-chan os.Signal
	Reload chan os.Signal
	// Stopping, if set, is called before the last drain.
	Stopping func()
}

// FatalError is the reason why the warden gives up.
type FatalError struct {
	Headline string // stands alone
	Detail   string
	// Temporary is true if the same launch may work later.
	Temporary bool
}

func (e *FatalError) Error() string { return e.Headline }

// These end a wait early, and take the machine to another state from wherever it is.
var (
	errStop   = errors.New("asked to stop")
	errExited = errors.New("the server exited")
)

// A step is one state of the machine. It returns the next.
type step func() (step, error)

type supervisor struct {
	Config
	intent
	fallback *intent // what ran before a reload, until the new launch serves

	surveyor *survey.Surveyor
	ticker   *time.Ticker
	sampler  sampler
	turn     cardlock.Lock
	server   *server // nil while none runs

	waitingSince      time.Time
	cause             cause // of the latest restart
	interruptedPrompt int   // tokens of the longest prompt that the last server did not finish
	streak            streak
	restore           restoreTimer
	everReady         bool
	account           account
}

// Run supervises until it is asked to stop, and then returns nil, or until it gives up. No server outlives it.
func Run(c Config) error {
	s := &supervisor{
		Config:   c,
		surveyor: &survey.Surveyor{GPUs: c.GPUs, CacheDir: c.Settings.StateDir},
		ticker:   time.NewTicker(time.Second),
		sampler:  sampler{results: make(chan reading, 1)},
		account:  account{restarts: map[diagnosis.Cause]uint64{}},
	}
	defer s.ticker.Stop()
	s.adopt(intent{settings: c.Settings, launch: c.Launch})

	for next := s.planning; ; {
		var err error
		switch next, err = next(); {
		case err == nil:
		case errors.Is(err, errExited):
			next = s.recovering
		case errors.Is(err, errStop):
			s.shutDown("stopping on request")
			return nil
		case s.fallback != nil:
			next = s.rollBack(err)
		default:
			s.shutDown(err.Error())
			return err
		}
	}
}

// adopt makes an intent the current one, and applies the settings that others hold.
func (s *supervisor) adopt(i intent) {
	s.intent = i
	s.Log.SetLevel(i.settings.LogLevel)
	s.Gateway.SetHoldTimeout(i.settings.HoldTimeout)
	tick := min(time.Second, i.settings.Poll)
	for _, limit := range []time.Duration{i.settings.HangTimeout, systemd.WatchdogInterval()} {
		if limit > 0 {
			tick = min(tick, limit/4)
		}
	}
	s.ticker.Reset(tick)
}

// shutDown lets the requests in flight finish, up to the drain timeout, and ends the server.
func (s *supervisor) shutDown(line string) {
	systemd.Stopping()
	s.enter(status.Stopping, line)
	s.turn.Release()
	if s.Stopping != nil {
		s.Stopping()
	}

	ctx, hurry := context.WithTimeout(context.Background(), s.settings.DrainTimeout)
	defer hurry()
	if s.server == nil {
		hurry()
	}
	closed := make(chan struct{})
	var cut error
	go func() {
		defer close(closed)
		cut = s.Gateway.Close(ctx)
	}()
	if s.until(closed) != nil { // a second signal, or no server left to wait for
		hurry()
		<-closed
	}
	if s.server != nil {
		if err := s.endServer(cut == nil); err != nil {
			s.Log.Debug("not waiting for the server, which has been killed", "reason", err)
		}
	}
}
