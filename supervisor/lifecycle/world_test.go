package lifecycle

import (
	"cmp"
	"time"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/stall"
)

// This file is the simulation's model of everything around the machine: it performs the actions.

// A config is one version of the user's file.
type config struct {
	version, launch int // versions with the same launch differ only in policy
	invalid         bool
	diesAtLoad      bool // only the server can tell that it is wrong
}

// A process is a simulated server.
type process struct {
	config                    config
	degraded, served, doomed  bool
	everFaulty, stuck         bool // stuck: SIGKILL does not end it
	hung, frozen, deaf, fails bool // deaf: it has closed its socket
	leak                      Leak
	faultySince, silentSince  time.Duration
}

func (p *process) answers() bool { return !p.hung && !p.frozen && !p.deaf && !p.fails }

type world struct {
	file, current, edit config
	previous            *config
	rejected            int // the latest version that was

	filesMissing, cardFull, cardShared, otherLoads, tasksHang bool

	process *process
	planned process
	open    bool // requests reach the server

	clients, impatient, longRequest bool
	figures                         Vitals
}

func (w *world) troubled() bool { return w.filesMissing || w.cardFull || w.tasksHang }

func (s *simulation) perform(action Action) {
	switch a := action.(type) {
	case Plan:
		s.task(func() Event { return s.plan(a) })
	case Spawn:
		s.spawn()
	case Check:
		s.serverTask(func() Event { return Checked{} })
	case Open:
		s.serverTask(func() Event { s.open = true; return Opened{} })
	case ReadEdit:
		s.edit = s.file
		s.task(s.readEdit)
	case Vet:
		s.task(func() Event { return Vetted{s.objection()} })
	case Drain, Close:
		s.open = false
		if !s.figures.Busy || !s.longRequest && s.process.answers() {
			s.task(func() Event { return Drained{} })
		}
	case Diagnose:
		dead := s.lastServer
		s.task(func() Event { return diagnose(dead, a) })
	case Ping, AskProgress, SelfTest:
		s.question(a)
	case Hold, Release:
		s.open = false
	case Resume:
		s.open = true
	case Disconnect:
		s.open = false
		s.signal(s.chance(2))
	case Terminate:
		s.process.doomed = true
		s.signal(s.process.answers())
	case Kill:
		s.process.doomed = true
		s.signal(!s.process.stuck)
	default:
		s.keepBooks(a)
	}
}

func (s *simulation) keepBooks(action Action) {
	switch a := action.(type) {
	case AcceptEdit:
		if a.OnTrial && s.previous == nil {
			s.previous = new(s.current)
		}
		s.current = s.edit
	case RejectEdit:
		s.rejected = s.edit.version
	case Revert:
		s.rejected, s.current, s.previous = max(s.rejected, s.current.version), *s.previous, nil
	case Ready:
		s.process.served, s.everServed, s.previous = true, true, nil
		s.figures.ServerErrors = 0
	}
}

func (s *simulation) plan(p Plan) Event {
	switch {
	case s.otherLoads && !p.SkipTurn:
		return Blocked{Obstacle{Kind: AnotherLoad, Patience: time.Second}}
	case s.current.invalid, s.filesMissing && s.everServed && s.chance(2): // half of a model looks like a damaged one
		return Blocked{Obstacle{Kind: Hopeless}}
	case s.filesMissing:
		return Blocked{Obstacle{Kind: Passing}}
	case s.cardFull:
		return Blocked{Obstacle{Kind: Shortage}}
	}
	s.planned = process{config: s.current, degraded: s.cardShared}
	return Planned{Degraded: s.cardShared, AnswersWhileDecoding: s.chance(2)}
}

func (s *simulation) spawn() {
	if s.filesMissing {
		s.task(func() Event { return Blocked{Obstacle{Kind: Passing}} })
		return
	}
	server := new(s.planned)
	if s.process = server; server.config.diesAtLoad {
		s.signal(true)
		return
	}
	if !s.tasksHang {
		s.schedule(&s.taskResult, s.moment(3*time.Second), func() Event { return Loaded{} })
	}
}

func (s *simulation) readEdit() Event {
	relaunch := s.edit.launch != s.current.launch
	switch {
	case s.edit.invalid:
		return EditRead{Rejection: "invalid"}
	case relaunch && s.process != nil:
		return EditRead{Rejection: s.objection(), Relaunch: true}
	}
	return EditRead{Relaunch: relaunch}
}

func (s *simulation) objection() string {
	if s.filesMissing || s.cardFull {
		return "it could not start"
	}
	return ""
}

func diagnose(dead *process, d Diagnose) Event {
	if dead.config.diesAtLoad && !dead.doomed {
		return Diagnosed{Because(diagnosis.BadArgs, ""), Obstacle{Kind: Hopeless}}
	}
	return Diagnosed{Reason: cmp.Or(d.Verdict, Because(diagnosis.Crash, ""))}
}

// signal ends the server soon, if it obeys.
func (s *simulation) signal(obeyed bool) {
	if obeyed && s.exit.happen == nil {
		s.schedule(&s.exit, s.moment(300*time.Millisecond), func() Event {
			s.lastServer, s.process, s.open = s.process, nil, false
			s.ping, s.answer, s.selfTest = pending{}, pending{}, pending{}
			return Exited{}
		})
	}
}

func (s *simulation) question(action Action) {
	server, soon := s.process, s.moment(20*time.Millisecond)
	switch a := action.(type) {
	case Ping:
		if server.frozen && !server.deaf {
			soon = a.Timeout
		}
		s.schedule(&s.ping, soon, func() Event { return Pinged{Answered: !server.frozen && !server.deaf, Refused: server.deaf} })
	case AskProgress:
		if !server.hung && !server.frozen {
			answer := stall.Answer{Known: !s.chance(8), Working: s.figures.Busy, Counters: s.random.Uint64()}
			s.schedule(&s.answer, soon, func() Event { return Answered{answer} })
		}
	case SelfTest:
		s.schedule(&s.selfTest, soon, func() Event { return SelfTested{Failed: server.fails} })
	}
}

// traffic moves the clients on by one tick.
func (s *simulation) traffic() Event {
	v, server := &s.figures, s.process
	v.Leak, v.Better = Leak{}, false
	if server != nil {
		v.Leak, v.Better = server.leak, server.degraded && !s.cardShared
	}
	switch v.Idle += s.limits.Tick(); {
	case server == nil || !s.clients:
		v.Busy = false
	case !s.open:
		v.Busy = v.Busy && (s.longRequest || !server.answers())
	case server.fails && !server.hung && !server.frozen:
		v.Busy, v.Idle, v.ServerErrors = false, 0, v.ServerErrors+1
	case !server.answers():
		if v.Busy, v.Idle = !s.impatient, 0; s.impatient {
			v.Abandoned++
		}
	case s.longRequest: // slow work, which shows no progress by itself
		v.Busy, v.Idle = true, 0
	default:
		v.Busy, v.Idle, v.Progress, v.Outcomes = s.chance(2), 0, v.Progress+1, v.Outcomes+1
		if v.ServerErrors = 0; s.chance(20) {
			v.ServerErrors = maxErrors // a client's own doing
		}
	}
	v.Engaged = v.Busy
	return Tick{*v}
}

// faults is everything that can happen to a warden, and how often.
var faults = []struct {
	weight int
	inject func(*simulation) Event
}{
	{12, toServer(func(s *simulation, _ *process) { s.signal(true) })},
	{4, toServer(func(_ *simulation, p *process) { p.hung = true })},
	{4, toServer(func(_ *simulation, p *process) { p.frozen = true })},
	{4, toServer(func(_ *simulation, p *process) { p.deaf = true })},
	{4, toServer(func(_ *simulation, p *process) { p.fails = true })},
	{1, toServer(func(_ *simulation, p *process) { p.stuck, p.frozen = true, true })},
	{8, func(s *simulation) Event {
		if s.process != nil {
			s.process.leak = Leak{Urgency: drift.Urgency(1 + s.random.IntN(3)), Exact: s.chance(2)}
		}
		return nil
	}},
	{20, func(s *simulation) Event {
		s.file = config{version: s.file.version + 1, launch: s.file.launch, invalid: s.chance(5), diesAtLoad: s.file.diesAtLoad}
		if !s.chance(3) {
			s.file.launch, s.file.diesAtLoad = s.file.version, s.chance(5)
		}
		return EditNoticed{}
	}},
	{8, spell(func(w *world) *bool { return &w.filesMissing })},
	{8, spell(func(w *world) *bool { return &w.cardFull })},
	{8, spell(func(w *world) *bool { return &w.cardShared })},
	{3, spell(func(w *world) *bool { return &w.otherLoads })},
	{2, spell(func(w *world) *bool { return &w.tasksHang })},
	{8, func(s *simulation) Event { s.impatient = !s.impatient; return nil }},
	{8, spell(func(w *world) *bool { return &w.longRequest })},
	{8, func(s *simulation) Event { s.clients = !s.clients; return nil }},
	{4, func(s *simulation) Event { s.suspended += s.moment(time.Hour); return nil }},
	{1, func(s *simulation) Event { s.told = true; return StopRequested{} }},
	{1, func(s *simulation) Event { s.told = true; return ListenerFailed{} }},
}

func toServer(spoil func(*simulation, *process)) func(*simulation) Event {
	return func(s *simulation) Event {
		if p := s.process; p != nil {
			if p.answers() {
				p.faultySince = s.now
			}
			if !p.frozen && !p.deaf {
				p.silentSince = s.now
			}
			p.everFaulty = true
			spoil(s, p)
		}
		return nil
	}
}

// spell makes something true for a while.
func spell(condition func(*world) *bool) func(*simulation) Event {
	return func(s *simulation) Event {
		if flag := condition(&s.world); !*flag {
			*flag, s.spells = true, append(s.spells, spellEnd{s.now + s.moment(25*time.Second), flag})
		}
		return nil
	}
}
