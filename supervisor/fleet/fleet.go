// Package fleet decides which of several models are loaded, and whose requests go next. It is pure: it is told what
// has happened and what time it is, and returns what to do.
//
// A model that is wanted is started, which only plans it. It then claims the memory of that plan's peak, and launches
// nothing until the claim is admitted. Room is made by stopping other models, once their requests have ended.
package fleet

import (
	"slices"
	"time"
)

// Limits are the user's.
type Limits struct {
	// MaxLoaded caps the count, unless it is zero.
	MaxLoaded int
	// LongestWait is how long a model that is in use may keep another from loading.
	LongestWait time.Duration
}

// State is where a model is between two loads.
type State int

// The states.
const (
	Unloaded State = iota
	Planning       // it runs, and has no memory
	Claiming       // it waits for room
	Resident       // it may hold all of its claim
	Stopping       // it has been told to stop, and may hold memory until it has
)

// RequestID names a request for as long as it waits.
type RequestID uint64

type waiter struct {
	id    RequestID
	since time.Time
}

type model struct {
	name   string
	state  State
	claim  Memory
	pinned bool
	asleep bool

	queue  []waiter
	active int
	wanted time.Time // when a load was asked for with no request; zero once it has served
	claims time.Time // when its present claim was first made

	admitted bool // in this run, so a new claim is for a restart
	ready    bool // in this run
	owed     bool // it has just become ready, and those who waited for that go first
	draining bool

	admittedAt, lastUsed time.Time
	loadTime             time.Duration
}

// Fleet is the state of all models. Call Decide after every other method that changes it.
type Fleet struct {
	limits Limits
	room   Room
	models map[string]*model
	live   []*model // those that run or are wanted, in order of arrival
}

// New returns a fleet with nothing loaded.
func New(limits Limits) *Fleet { return &Fleet{limits: limits, models: map[string]*model{}} }

// SetLimits takes effect at the next decision.
func (f *Fleet) SetLimits(limits Limits) { f.limits = limits }

// SetRoom says what all models together may have.
func (f *Fleet) SetRoom(room Room) { f.room = room }

func (f *Fleet) model(name string) *model {
	m := f.models[name]
	if m == nil {
		m = &model{name: name}
		f.models[name] = m
	}
	return m
}

func (f *Fleet) enliven(name string) *model {
	m := f.model(name)
	if !slices.Contains(f.live, m) {
		f.live = append(f.live, m)
	}
	return m
}

// Pin makes a model the last to make room, or no longer so.
func (f *Fleet) Pin(name string, pinned bool) { f.model(name).pinned = pinned }

// Request queues a request. It waits until a Grant, Cancel or Refuse.
func (f *Fleet) Request(name string, id RequestID, now time.Time) {
	m := f.enliven(name)
	m.queue = append(m.queue, waiter{id, now})
}

// Cancel takes a request out of the queue.
func (f *Fleet) Cancel(name string, id RequestID) {
	m := f.model(name)
	m.queue = slices.DeleteFunc(m.queue, func(w waiter) bool { return w.id == id })
}

// Refuse empties a model's queue, and returns the requests that were in it.
func (f *Fleet) Refuse(name string) (refused []RequestID) {
	m := f.model(name)
	for _, w := range m.queue {
		refused = append(refused, w.id)
	}
	m.queue, m.wanted = nil, time.Time{}
	return refused
}

// Finish ends a granted request. One that only looked at the model does not keep it loaded.
func (f *Fleet) Finish(name string, used bool, now time.Time) {
	m := f.model(name)
	if m.active--; used {
		m.lastUsed = now
	}
}

// Load asks for a model with no request.
func (f *Fleet) Load(name string, now time.Time) { f.enliven(name).wanted = now }

// Unload reports whether the model runs and has yet to be told to stop, which the caller must then do.
func (f *Fleet) Unload(name string) (mustStop bool) {
	m := f.model(name)
	if m.wanted = (time.Time{}); m.state == Unloaded || m.state == Stopping {
		return false
	}
	m.stop()
	return true
}

// Claim asks for the memory of a plan, for a first launch or a restart. No server of the model runs.
func (f *Fleet) Claim(name string, peak Memory, now time.Time) {
	if m := f.model(name); m.state != Unloaded && m.state != Stopping {
		if m.state != Claiming {
			m.claims = now
		}
		m.state, m.claim = Claiming, peak
	}
}

// Withdraw gives up the claim of a model that cannot launch for now.
func (f *Fleet) Withdraw(name string) {
	if m := f.model(name); m.state == Claiming || m.state == Resident {
		m.state, m.claim = Planning, nil
	}
}

// Serves says that a model's server is ready, and what it is now known to need.
func (f *Fleet) Serves(name string, peak Memory, asleep bool, now time.Time) {
	m := f.model(name)
	if m.state != Resident {
		return
	}
	if peak != nil {
		m.claim = peak
	}
	if m.asleep = asleep; !m.ready {
		m.ready, m.owed, m.wanted = true, true, time.Time{}
		m.lastUsed, m.loadTime = now, now.Sub(m.admittedAt)
	}
}

// Stopped says that a model has ended, whether it was told to or not, and that its memory is back.
func (f *Fleet) Stopped(name string) {
	m := f.model(name)
	*m = model{name: name, pinned: m.pinned, queue: m.queue, active: m.active, wanted: m.wanted, lastUsed: m.lastUsed}
}

// Standing is a model's place in the fleet.
type Standing struct {
	State            State
	Holds            bool // it may have memory
	Ready, Draining  bool
	Waiting, Active  int
	OldestWaitsSince time.Time
}

// Standing is zero for a model that was never named.
func (f *Fleet) Standing(name string) (s Standing) {
	if m := f.models[name]; m != nil {
		s = Standing{State: m.state, Holds: m.holds(), Ready: m.ready, Draining: m.draining, Waiting: len(m.queue), Active: m.active}
		if len(m.queue) > 0 {
			s.OldestWaitsSince = m.queue[0].since
		}
	}
	return s
}

func (m *model) stop() {
	if m.state != Resident {
		m.claim = nil
	}
	m.state = Stopping
}

// holds reports whether the model may have memory.
func (m *model) holds() bool { return m.state == Resident || m.state == Stopping && m.claim != nil }

func (m *model) needed() bool { return len(m.queue) > 0 || !m.wanted.IsZero() }

// since is when the wait for a claim began.
func (m *model) since() time.Time {
	since := m.claims
	if len(m.queue) > 0 && m.queue[0].since.Before(since) {
		since = m.queue[0].since
	}
	return since
}
