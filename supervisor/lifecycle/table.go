package lifecycle

import (
	"time"

	"llama-warden/supervisor/status"
)

// State is a stage in the life of a server.
type State uint8

// The states.
const (
	Planning  State = iota
	Waiting         // for an obstacle to pass
	Retrying        // planning again while waiting
	Rereading       // the config, while no server runs
	Loading
	Checking // the plan against the live server
	Opening  // carrying its predecessor's state over
	Serving
	Reloading    // serving, and reading the config
	Vetting      // serving, and checking a successor
	Draining     // new requests wait
	Confirming   // drained, and checking the successor again
	Unresponsive // it has missed a ping
	Exiting      // it has closed its socket
	Terminating
	Killing
	Diagnosing
	Pausing  // between restarts in a row
	Stopping // the last drain
	Stopped
	stateCount
)

func (s State) String() string { return standard.states[s].name }

const (
	// planLimit allows for a dry run and several listings of cold cards.
	planLimit = 10 * time.Minute
	// A load may take any time, but not stand still for this long.
	stillLoadLimit = 10 * time.Minute
	// vetLimit allows for asking a new binary what it can do, from a cold disk.
	vetLimit = time.Minute
	// WarmUpLimit keeps a very slow server from being kept out of service by its own check.
	WarmUpLimit = 2 * time.Minute
	checkLimit  = WarmUpLimit + time.Minute
	openLimit   = 30 * time.Second
	exitLimit   = 3 * time.Second
	// An idle server needs some tens of milliseconds to obey SIGTERM.
	terminateLimit = time.Second
	// A driver takes its time over the memory of a large model.
	killLimit     = 2 * time.Minute
	diagnoseLimit = 2 * time.Minute
)

type table struct {
	states      [stateCount]stateSpec
	transitions []transition
}

type stateSpec struct {
	name   string
	status status.State
	limit  func(*step) time.Duration // nil: no deadline
	entry  func(*step) Action
}

var (
	planning = in(Planning, Retrying)
	inUse    = in(Serving, Reloading, Vetting, Draining, Confirming, Unresponsive)
	loaded   = in(Checking, Opening) | inUse
	running  = in(Loading, Exiting, Terminating, Killing, Stopping) | loaded
	anywhere = ^in(Stopped)
)

var standard = table{
	states: [...]stateSpec{
		Planning:     {"planning", status.Planning, after(planLimit), (*step).planTask},
		Waiting:      {"waiting", status.Waiting, (*step).retryDelay, nil},
		Retrying:     {"retrying", status.Waiting, after(planLimit), (*step).planTask},
		Rereading:    {"rereading", status.Waiting, after(vetLimit), (*step).readEditTask},
		Loading:      {"loading", status.Loading, (*step).stillLoadLimit, always(Spawn{})},
		Checking:     {"checking", status.Loading, after(checkLimit), always(Check{})},
		Opening:      {"opening", status.Loading, (*step).openLimit, always(Open{})},
		Serving:      {"serving", status.Serving, nil, nil},
		Reloading:    {"reloading", status.Serving, after(vetLimit), (*step).readEditTask},
		Vetting:      {"vetting", status.Serving, after(vetLimit), (*step).vetTask},
		Draining:     {"draining", status.Draining, (*step).drainLimit, always(Drain{})},
		Confirming:   {"confirming", status.Draining, after(vetLimit), (*step).vetTask},
		Unresponsive: {"unresponsive", status.Recovering, (*step).hangLimit, always(Hold{})},
		Exiting:      {"exiting", status.Recovering, after(exitLimit), always(Disconnect{})},
		Terminating:  {"terminating", status.Killing, after(terminateLimit), always(Terminate{})},
		Killing:      {"killing", status.Killing, after(killLimit), always(Kill{})},
		Diagnosing:   {"diagnosing", status.Recovering, after(diagnoseLimit), (*step).diagnoseTask},
		Pausing:      {"pausing", status.Recovering, (*step).backoff, nil},
		Stopping:     {"stopping", status.Stopping, (*step).drainLimit, always(Close{})},
		Stopped:      {"stopped", status.Stopping, nil, nil},
	},
	// The first row that fits is taken.
	transitions: []transition{
		on(planning, (*step).planned),
		on(planning|in(Loading), (*step).blocked),
		on(planning, (*step).planExpired),
		on(in(Waiting, Pausing), (*step).retry),

		on(in(Loading), (*step).loaded),
		on(in(Checking), (*step).checked),
		on(in(Opening), (*step).opened),
		on(in(Loading, Checking, Opening), (*step).failed),
		on(in(Loading), (*step).loadStoodStill),
		on(in(Checking, Opening, Unresponsive), (*step).unanswered),

		on(in(Loading), (*step).watchLoad),
		on(in(Checking, Opening), (*step).watchStart),
		on(inUse, (*step).watchService),
		on(anywhere, (*step).noteVitals),
		on(loaded, (*step).pinged),
		on(inUse, (*step).answered),
		on(inUse, (*step).selfTested),

		on(anywhere, (*step).editNoticed),
		on(in(Reloading, Rereading), (*step).editRead),
		on(in(Reloading, Rereading), (*step).editExpired),

		on(in(Vetting, Confirming), (*step).vetted),
		on(in(Vetting, Confirming), (*step).vetExpired),
		on(in(Draining), (*step).drained),
		on(in(Draining), (*step).drainExpired),

		on(in(Exiting), (*step).lingered),
		on(in(Terminating, Stopping), goTo[expired](Killing)),
		on(in(Killing), (*step).survivedKill),
		on(running, (*step).exited),
		on(in(Diagnosing), (*step).diagnosed),
		on(in(Diagnosing), (*step).diagnosisExpired),

		on(anywhere, (*step).stopRequested),
		on(anywhere, (*step).listenerFailed),
		on(in(Stopping), goTo[Drained](Terminating)),
	},
}

// A transition takes one type of event in some states, and names the next state.
type transition struct {
	from states
	take func(*step, Event) (next State, taken bool)
}

func on[E Event](from states, handle func(*step, E) State) transition {
	return transition{from, func(s *step, e Event) (State, bool) {
		if e, fits := e.(E); fits {
			return handle(s, e), true
		}
		return s.state, false
	}}
}

// states is a set.
type states uint32

func in(members ...State) (set states) {
	for _, state := range members {
		set |= 1 << state
	}
	return set
}

func (set states) has(state State) bool { return set&(1<<state) != 0 }

func goTo[E Event](next State) func(*step, E) State { return func(*step, E) State { return next } }

func after(limit time.Duration) func(*step) time.Duration {
	return func(*step) time.Duration { return limit }
}

func always(action Action) func(*step) Action { return func(*step) Action { return action } }
