package router

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"llama-warden/supervisor/fleet"
	"llama-warden/supervisor/status"
)

// This file tells clients and operators how the models are.

// The statuses of llama-server's API.
const (
	unloaded = "unloaded"
	loading  = "loading"
	loaded   = "loaded"
	sleeping = "sleeping"
)

func (r *Router) statusOf(m *model) string {
	switch {
	case m.run == nil:
		return unloaded
	case !r.fleet.Standing(m.name).Ready:
		return loading
	case m.run.snapshot.Asleep:
		return sleeping
	}
	return loaded
}

// An object is JSON under edit. An edit fails only for a malformed path.
type object string

func (o object) with(path, raw string) object {
	edited, _ := sjson.SetRaw(string(o), path, raw)
	return object(edited)
}

func quote(text string) string { return string(gjson.AppendJSONString(nil, text)) }

// List is that of gateway.Models.
func (r *Router) List(listing []byte) []byte {
	var each []string
	entries := entriesOf(listing)
	r.change(func() { r.learn(entries) }) // apart, so that the statuses include the loads that this starts
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, listed := range gjson.GetBytes(listing, "data").Array() {
		each = append(each, string(r.describe(listed)))
	}
	return []byte(object(listing).with("data", "["+strings.Join(each, ",")+"]"))
}

func (r *Router) describe(listed gjson.Result) object {
	entry, m := object(listed.Raw), r.names[listed.Get("id").Str]
	if m == nil {
		return entry
	}
	entry = entry.with("status.value", quote(r.statusOf(m)))
	if preset := listed.Get("status.preset").Str; preset != "" && r.config.Launch.Service.Models.LoadOnStartup(m.name) {
		entry = entry.with("status.preset", quote(strings.TrimSuffix(preset, "\n")+"load-on-startup = true\n\n"))
	}
	if m.failure != nil {
		entry = entry.with("status.exit_code", "1").with("status.failed", "true")
	}
	if m.run != nil {
		for key, value := range m.run.info.ForEach {
			if path := gjson.Escape(key.Str); !listed.Get(path).Exists() {
				entry = entry.with(path, value.Raw)
			}
		}
	}
	return entry
}

// announce tells subscribers of a change in a model's status.
func (r *Router) announce(m *model) {
	now := r.statusOf(m)
	if now == m.shown {
		return
	}
	m.shown = now
	event := object(`{}`).with("model", quote(m.name)).with("event", `"status_change"`).with("data.status", quote(now))
	switch {
	case now == loading:
		event = event.with("event", `"model_status"`)
	case now == loaded && m.run.info.Exists():
		event = event.with("data.info", m.run.info.Raw)
	case now == unloaded && m.failure != nil:
		event = event.with("data.exit_code", "1")
	case now == unloaded:
		event = event.with("data.exit_code", "0")
	}
	r.audience.tell([]byte(event))
}

// backlog is how many events a subscriber may fall behind before it is dropped.
const backlog = 1024

// An audience is the subscribers to /models/sse.
type audience struct {
	open    bool // the build has the route
	members []chan []byte
}

func (a *audience) tell(event []byte) {
	framed := fmt.Appendf(nil, "data: %s\n\n", event)
	a.drop(func(member chan []byte) bool {
		select {
		case member <- framed:
			return false
		default:
			return true
		}
	})
}

func (a *audience) drop(leaves func(chan []byte) bool) {
	a.members = slices.DeleteFunc(a.members, func(member chan []byte) bool {
		left := leaves(member)
		if left {
			close(member)
		}
		return left
	})
}

func (a *audience) dismiss() {
	a.open = false
	a.drop(func(chan []byte) bool { return true })
}

// Subscribe is that of gateway.Models.
func (r *Router) Subscribe(ctx context.Context) <-chan []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.audience.open {
		return nil
	}
	events := make(chan []byte, backlog)
	r.audience.members = append(r.audience.members, events)
	context.AfterFunc(ctx, func() {
		r.change(func() { r.audience.drop(func(member chan []byte) bool { return member == events }) })
	})
	return events
}

// Models returns every model's part of the status, by name.
func (r *Router) Models() (models []status.Model) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.models {
		if m.command == nil && m.run == nil {
			continue
		}
		standing := r.fleet.Standing(m.name)
		out := status.Model{Name: m.name, State: stateOf(m, standing), Waiting: standing.Waiting, Loads: m.loads, Totals: m.totals}
		if standing.Waiting > 0 {
			out.Waited = time.Since(standing.OldestWaitsSince).Seconds()
		}
		if m.failure != nil {
			out.Failure = m.failure.Error()
		}
		if m.run != nil && m.run.snapshot.State != "" {
			out.Server, out.Totals = new(m.run.snapshot), m.totals.Plus(m.run.snapshot)
		}
		models = append(models, out)
	}
	slices.SortFunc(models, func(a, b status.Model) int { return cmp.Compare(a.Name, b.Name) })
	return models
}

func stateOf(m *model, s fleet.Standing) status.ModelState {
	switch {
	case m.failure != nil:
		return status.ModelFailed
	case m.run == nil:
		return status.ModelUnloaded
	case s.State == fleet.Claiming:
		return status.ModelQueued
	case s.Draining || s.State == fleet.Stopping:
		return status.ModelDraining
	case !s.Ready:
		return status.ModelLoading
	case m.run.snapshot.Asleep:
		return status.ModelSleeping
	}
	return status.ModelLoaded
}
