package supervisor

import (
	"context"
	"strings"

	"github.com/hashicorp/go-hclog"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/supervisor/preflight"
	"llama-warden/supervisor/settings"
	"llama-warden/supervisor/store"
)

// An intent is what the user asks for, and what has been learned about running it.
// It is a value, so work beside the loop can have a copy.
type intent struct {
	settings settings.Settings
	launch   llama.Launch

	request  planner.Request // the facts behind plan
	plan     planner.Plan
	planned  bool          // false when the facts have changed since
	asked    *planner.Plan // what a recovery starts from: the first plan that served or ran out of memory
	served   bool
	degraded string // what plan gives up and why; empty if nothing

	file   *store.File // nil until it has been read
	record store.Record
}

// draft returns the intent with a new plan. The caller says where to find the machine, and how long the longest
// waiting request is.
func (i intent) draft(ctx context.Context, where preflight.Inputs, waiting int, log hclog.Logger) (intent, error) {
	where.Launch, where.Policy = i.launch, i.settings.Policy
	where.Lessons = func(m estimator.Machine) planner.Lessons {
		if i.file == nil {
			i.file = new(store.For(i.settings.StateDir, i.launch, m.Devices))
			i.record = recall(*i.file, log)
		}
		return i.record.Lessons
	}
	request, plan, err := preflight.Run(ctx, where)
	if err == nil && i.asked != nil {
		plan = planner.Recover(request, *i.asked, waiting)
	}
	i.request, i.plan = request, plan
	return i, err
}

// recall reads what earlier runs have learned. A state that cannot be read never stops a launch.
func recall(file store.File, log hclog.Logger) store.Record {
	record, err := file.Load()
	if err != nil {
		log.Warn("starting without what earlier runs learned", "error", err)
	}
	if record.Lessons.Failed {
		log.Info("memory ran out in an earlier run of this launch", "last_worked_with", strings.Join(record.Worked, " "))
	}
	return record
}

// remember stores the record. After one failure it stops trying.
func (s *supervisor) remember() {
	if s.file == nil {
		return
	}
	if err := s.file.Save(s.record); err != nil {
		s.Log.Warn("what the warden learns will be lost when it stops", "error", err)
		s.file = new(store.File)
	}
}

func sameLaunch(a, b llama.Launch) bool { return a.Same(b) }
