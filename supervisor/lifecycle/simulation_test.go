package lifecycle

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/supervisor/status"
)

var histories = flag.Int("histories", 3000, "how many histories to simulate")

// The invariants.
var (
	errUnchecked   = errors.New("a server that serves was stopped without a checked successor")
	errNoDeadline  = errors.New("a state has no deadline")
	errFalseReady  = errors.New("ready, but requests are not answered")
	errHopeless    = errors.New("exit 78 for something that may pass")
	errWrongConfig = errors.New("once faults ended, the last accepted config did not run")
)

const (
	faultsEnd = 90 * time.Second
	settleBy  = faultsEnd + planLimit + checkLimit
)

// A pending is something that will happen at a time, unless happen is nil.
type pending struct {
	at     time.Duration
	happen func() Event
}

type spellEnd struct {
	at   time.Duration
	flag *bool
}

// A simulation is one seeded history, on a clock of its own.
type simulation struct {
	world
	Machine
	table  *table
	random *rand.Rand

	now, suspended                                        time.Duration
	tick, fault, taskResult, exit, ping, answer, selfTest pending
	spells                                                []spellEnd

	lastServer       *process
	everServed, told bool
	demandSince      time.Duration // requests have been reaching the server since then
	troubledVersion  int           // the latest edit that met some trouble, and so may have been rejected
	settledSince     time.Duration
	trace            func(format string, args ...any)
	visited          states
}

func newSimulation(t *table, seed int) *simulation {
	s := &simulation{table: t, random: rand.New(rand.NewPCG(uint64(seed), 0))}
	s.file = config{invalid: s.chance(60), diesAtLoad: s.chance(60)}
	s.current, s.clients, s.cardFull = s.file, s.chance(2), s.chance(10)
	s.spells = []spellEnd{{s.moment(25 * time.Second), &s.cardFull}}
	return s
}

func (s *simulation) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *simulation) moment(longest time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(longest)))
}

func (s *simulation) schedule(p *pending, after time.Duration, happen func() Event) {
	*p = pending{s.now + after, happen}
}

func (s *simulation) task(result func() Event) {
	if !s.tasksHang {
		s.schedule(&s.taskResult, s.moment(time.Second), result)
	}
}

// serverTask is a task that needs the server's help.
func (s *simulation) serverTask(result func() Event) {
	if server := s.process; server.answers() || server.fails {
		s.task(result)
	}
}

func (s *simulation) wallClock() time.Time { return time.Unix(0, 0).Add(s.now + s.suspended) }

// run returns the first invariant that the history breaks.
func (s *simulation) run() error {
	limits := Limits{Wait: 20 * time.Second, Drain: 3 * time.Second, Poll: time.Second, RestoreAfter: 2 * time.Second, Hang: 8 * time.Second, MaxRestarts: 5}
	var first []Action
	s.Machine, first = Start(limits, s.wallClock())
	s.perform(first[0])
	for s.state != Stopped && (s.settledSince == 0 || s.now < s.settledSince+2*limits.Hang) {
		if s.now > settleBy {
			return fmt.Errorf("%w: it is %v with %+v", errWrongConfig, s.state, s.current)
		}
		if event := s.advance(); event != nil {
			if err := s.take(event); err != nil {
				return err
			}
		}
	}
	if s.outcome.Hopeless && (s.everServed || !s.current.invalid && !s.current.diesAtLoad) {
		return errHopeless
	}
	if s.state == Stopped && !s.told && !s.outcome.Failed {
		return fmt.Errorf("%w: it exited 0 unasked", errWrongConfig)
	}
	return nil
}

// advance moves the clock to whatever happens next.
func (s *simulation) advance() Event {
	if s.tick.happen == nil {
		s.schedule(&s.tick, s.limits.Tick(), s.traffic)
	}
	if s.fault.happen == nil && s.now < faultsEnd {
		s.schedule(&s.fault, s.moment(10*time.Second), s.inject)
	}
	next := &s.tick
	for _, p := range []*pending{&s.fault, &s.taskResult, &s.exit, &s.ping, &s.answer, &s.selfTest} {
		if p.happen != nil && p.at < next.at {
			next = p
		}
	}
	happen := next.happen
	s.now, next.happen = next.at, nil
	s.spells = slices.DeleteFunc(s.spells, func(end spellEnd) bool {
		*end.flag = *end.flag && s.now < end.at
		return s.now >= end.at
	})
	if s.now >= faultsEnd {
		s.clients = s.now%(20*time.Second) < 15*time.Second // with pauses, which some restarts wait for
	}
	return happen()
}

func (s *simulation) inject() Event {
	for {
		if fault := faults[s.random.IntN(len(faults))]; s.random.IntN(20) < fault.weight {
			return fault.inject(s)
		}
	}
}

func (s *simulation) take(event Event) error {
	before := s.state
	var actions []Action
	s.Machine, actions = s.table.step(s.Machine, event, s.wallClock())
	if s.visited |= in(s.state); s.state != before {
		s.taskResult = pending{}
	}
	if s.trace != nil {
		s.trace("%8s %-12v %T%+[3]v -> %#v", s.now.Round(time.Millisecond), before, event, actions)
	}
	for _, action := range actions {
		if action == (Terminate{}) || action == (Kill{}) {
			if p := s.process; p.served && !p.everFaulty && !p.doomed && !s.told && event != (Vetted{}) {
				return errUnchecked
			}
		}
		s.perform(action)
	}
	s.noteSettling()
	return errors.Join(s.checkDeadline(event), s.checkReady())
}

func (s *simulation) checkDeadline(event Event) error {
	left, has := s.Deadline()
	_, ticked := event.(Tick)
	switch {
	case !has && !in(Serving, Stopped).has(s.state):
		return fmt.Errorf("%w: %v", errNoDeadline, s.state)
	case has && ticked && left < 0:
		return fmt.Errorf("%w: %v outlasts its own", errNoDeadline, s.state)
	}
	return nil
}

// checkReady allows for the time that it takes to notice a fault. A hang, or failing requests, need a request to show.
func (s *simulation) checkReady() error {
	if !s.clients || !s.open {
		s.demandSince = s.now
	}
	if s.table.states[s.state].status != status.Serving {
		return nil
	}
	p := s.process
	switch {
	case p == nil || p.doomed || !s.open:
		return fmt.Errorf("%w: %v with no server behind the gateway", errFalseReady, s.state)
	case (p.frozen || p.deaf) && s.now-p.silentSince > 3*s.limits.Hang,
		!p.answers() && s.now-max(p.faultySince, s.demandSince) > 3*s.limits.Hang:
		return fmt.Errorf("%w: %+v", errFalseReady, *p)
	}
	return nil
}

// noteSettling looks for a sound server that runs the file as it is, or else the config before a rightly rejected edit.
func (s *simulation) noteSettling() {
	p := s.process
	if s.troubled() || p != nil && !p.answers() || s.state == Diagnosing {
		s.troubledVersion = s.file.version
	}
	mayBeRejected := s.file.invalid || s.file.diesAtLoad || s.troubledVersion == s.file.version
	inForce := s.current == s.file || s.rejected == s.file.version && mayBeRejected
	switch settled := s.now > faultsEnd && s.state == Serving && inForce && p.config.launch == s.current.launch && p.answers() && !p.degraded; {
	case !settled:
		s.settledSince = 0
	case s.settledSince == 0:
		s.settledSince = s.now
	}
}

func TestRandomHistoriesKeepTheInvariants(t *testing.T) {
	t.Parallel()
	var visited states
	served := 0
	for seed := range *histories {
		s := newSimulation(&standard, seed)
		if err := s.run(); err != nil {
			var lines []string
			again := newSimulation(&standard, seed)
			again.trace = func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
			require.NoError(t, again.run(), "seed %d:\n%s", seed, strings.Join(lines[:min(len(lines), 400)], "\n"))
		}
		if visited |= s.visited; s.state == Serving {
			served++
		}
	}
	assert.Equal(t, in(stateCount)-1, visited, "every state is reached")
	assert.Greater(t, served, *histories/2, "most histories are survived")
}

// override puts a row ahead of the table's own.
func override(row transition) func(*table) {
	return func(t *table) { t.transitions = append([]transition{row}, t.transitions...) }
}

func TestTheSimulationFindsPlantedFaults(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		plant func(*table)
		want  error
	}{
		"no second look at the successor": {override(on(in(Draining), func(s *step, _ Drained) State { return s.retire(true) })), errUnchecked},
		"an objection is ignored":         {override(on(in(Vetting, Confirming), func(s *step, _ Vetted) State { return s.vetted(Vetted{}) })), errUnchecked},
		"slow work counts as a hang":      {override(on(inUse, func(s *step, _ Answered) State { return s.state })), errUnchecked},
		"opening has no limit":            {func(t *table) { t.states[Opening].limit = nil }, errNoDeadline},
		"SIGKILL is waited for":           {override(on(in(Killing), goTo[expired](Killing))), errNoDeadline},
		"killing counts as serving":       {func(t *table) { t.states[Killing].status = status.Serving }, errFalseReady},
		"a missed ping is forgiven":       {override(on(inUse, func(s *step, _ Pinged) State { return s.pinged(Pinged{Answered: true}) })), errFalseReady},
		"clients that leave are lost":     {override(on(inUse, func(s *step, e Tick) State { e.Abandoned = 0; return s.watchService(e) })), errFalseReady},
		"a damaged file is final": {override(on(planning, func(s *step, e Blocked) State {
			s.everReady = false
			return s.blocked(e)
		})), errHopeless},
		"an edit during a load is lost": {override(on(in(Loading), goTo[EditNoticed](Loading))), errWrongConfig},
		"a crash drops the edit in hand": {override(on(in(Draining), func(s *step, e Exited) State {
			s.server.successor = successor{}
			return s.exited(e)
		})), errWrongConfig},
	} {
		planted := standard
		test.plant(&planted)
		var err error
		for seed := 0; seed < *histories && !errors.Is(err, test.want); seed++ {
			err = newSimulation(&planted, seed).run()
		}
		assert.ErrorIs(t, err, test.want, name)
	}
}
