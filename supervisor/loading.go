package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/systemd"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/status"
	"llama-warden/supervisor/survey"
)

const (
	// warmUpDeadline keeps a very slow server from being kept out of service by its own check.
	warmUpDeadline = 2 * time.Minute
	// probeThreads of the server's HTTP threads are kept for the warden's own questions.
	probeThreads = 1
)

// loading starts the server, and waits for as long as its load takes.
func (s *supervisor) loading() (step, error) {
	if err := s.launch.Service.CheckExposure(s.Hosts); err != nil {
		return nil, err
	}
	launch, files, err := s.plan.Launch.Private(s.Socket)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if err := os.WriteFile(file.Path, file.Content, 0o600); err != nil {
			return nil, err
		}
	}
	// The keys, prefix and certificate may have changed since the last server.
	if err := s.Gateway.Reconfigure(launch.Service); err != nil {
		return nil, err
	}
	// llama-server leaves its socket behind, and will not start beside one.
	if err := os.Remove(s.Socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	process, err := child.Start(child.Config{
		Path: launch.Build.Path, Args: launch.Args, Env: systemd.WithoutManager(launch.Env),
		Stdout: s.Stdout, Stderr: s.Stderr, Quiet: launch.Service.RaisedVerbosity, Redactor: s.launch.Redactor(),
	})
	if err != nil {
		return nil, err
	}
	s.server = newServer(process, launch, s.Socket, s.plan.Launch.RedactedArgs(), memwatch.New(s.sampler.latest.Sample, s.request, s.plan))
	s.turn.Keep(s.server.ledger.Cards())
	s.Log.Info("starting llama-server", "pid", process.PID(), "args", shellescape.QuoteCommand(s.server.shown))
	s.enter(status.Loading, "loading the model")
	s.remember()

	if _, err := await(s, s.server.awaitLoaded); err != nil {
		return nil, err
	}
	return s.checking, nil
}

// checking holds the plan against the live server, before any client can depend on it.
func (s *supervisor) checking() (step, error) {
	if s.launch.Service.Router {
		return s.opening, nil
	}
	if err := s.estimateDownload(); err != nil {
		return nil, err
	}
	facts, err := await(s, s.server.inspector())
	if interrupted(err) {
		return nil, err
	} else if err != nil {
		s.Log.Debug("the server could not be inspected", "error", err)
	}
	s.server.slotContext = facts.SlotContext
	s.server.ledger.Inspected(facts)
	if _, err := s.sampleNow(); err != nil {
		return nil, err
	}
	if s.server.Dying() {
		return nil, s.until(nil)
	}
	s.record.Lessons = s.server.ledger.Learn(s.record.Lessons)

	if request := s.vacated(); !s.plan.Holds(request) || s.server.ledger.Outgrows() {
		// A server that has served is kept when there is nothing better, as in planning.
		better := s.replan(request)
		hopeless := better.Verdict == planner.Refused && !better.Shortfall.HeldByOthers && s.served
		if !hopeless && (better.Verdict == planner.Refused || !sameLaunch(better.Launch, s.plan.Launch)) {
			s.planned = false
			s.remember()
			return s.replace(because(diagnosis.Replan, "the loaded server leaves too little room for a full context").blaming(s.server.ledger.Crowding()))
		}
	}
	return s.opening, nil
}

// estimateDownload reads a model that the server has only now fetched.
func (s *supervisor) estimateDownload() error {
	if s.request.Estimator != nil {
		return nil
	}
	launch := s.launch
	files, err := await(s, func(context.Context) (estimator.Files, error) { return survey.Files(launch) })
	if interrupted(err) {
		return err
	} else if err == nil {
		s.request.Estimator = estimator.New(files, launch)
		s.plan.Footprint = s.request.Estimator.Estimate(s.plan.Launch.Spec, s.request.Machine.Devices)
		s.server.ledger.Expect(s.request, s.plan)
	}
	return nil
}

// opening lets the clients in.
func (s *supervisor) opening() (step, error) {
	s.turn.Release()
	s.server.markReady()
	if _, err := s.sampleNow(); err != nil { // drift is measured from here
		return nil, err
	}
	gateway, connections := s.Gateway, max(s.server.launch.Service.HTTPThreads-probeThreads, 1)
	lost, err := await(s, func(ctx context.Context) ([]string, error) { return gateway.Open(ctx, connections) })
	if interrupted(err) {
		return nil, err
	} else if err != nil {
		return s.condemn(failure{reason: "it failed while its state was being restored: " + err.Error()})
	}
	s.everReady, s.fallback = true, nil
	s.enter(status.Serving, "")
	systemd.Ready()

	if len(lost) > 0 {
		s.Log.Warn("lost in the restart: " + strings.Join(lost, "; "))
	}
	if log := s.server.Log(); log.FellBackToCPU() {
		s.Log.Warn("the server could not use its GPU and runs on the CPU")
	}
	s.Log.Info(readyLine(s.Board.Latest()))
	s.asked, s.served = cmp.Or(s.asked, new(s.plan)), true
	s.record.Worked = s.launch.Diff(s.plan.Launch.Spec)
	s.remember()
	return s.serving, nil
}

// vacated is the planner's request as it would be if the server stopped now.
func (s *supervisor) vacated() planner.Request {
	r := s.request
	r.Policy, r.Lessons = s.settings.Policy, s.record.Lessons
	if s.server != nil {
		r.Machine = s.server.ledger.Vacate(r.Machine)
	}
	return r
}
