package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/test/rig"
)

const (
	mib = bytesize.MiB
	gib = bytesize.GiB

	margin = 256 * mib

	llama8B  = "llama3-8b-q4km"
	llama70B = "llama3-70b-iq3m"
	qwen14B  = "qwen2.5-14b-iq4xs"
	qwenMoE  = "qwen3-30b-a3b-q4km"
	gemma27B = "gemma3-27b-q4km"
	deepseek = "deepseek-v3-q2kl"
)

var headers sync.Map // by model name

func header(t testing.TB, name string) *gguf.File {
	t.Helper()
	if file, ok := headers.Load(name); ok {
		return file.(*gguf.File)
	}
	file, err := gguf.Read(rig.Model(t, name))
	require.NoError(t, err)
	headers.Store(name, file)
	return file
}

// request plans a model on build 7880 with default settings, on empty cards of these sizes.
func request(t testing.TB, model, flags string, cards ...bytesize.Bytes) planner.Request {
	t.Helper()
	return requestFor(t, 7880, estimator.Files{Model: header(t, model)}, flags, cards...)
}

func requestFor(t require.TestingT, build int, files estimator.Files, flags string, cards ...bytesize.Bytes) planner.Request {
	launch, err := llama.Parse(llama.Assume(build), strings.Fields("-m model.gguf "+flags), nil)
	require.NoError(t, err)
	r := planner.Request{
		Launch:    launch,
		Estimator: estimator.New(files, launch),
		Policy:    planner.Policy{Mode: planner.Enforce, Margin: margin, Allow: planner.DefaultSteps()},
	}
	r.Machine.Host = estimator.Host{Available: 512 * gib, Limit: 512 * gib, LockLimit: 8 * mib, Certain: true, Source: "RAM"}
	for i, size := range cards {
		r.Machine.Devices = append(r.Machine.Devices, estimator.Device{
			Name: fmt.Sprintf("CUDA%d", i), Backend: estimator.CUDA, Major: 8, Minor: 6,
			Total: size, Free: size, Certain: true, Context: 256 * mib, ContextMeasured: true,
		})
	}
	return r
}

// withFree is r after other programs have left only so much of a card.
func withFree(r planner.Request, card int, free bytesize.Bytes) planner.Request {
	r.Machine.Devices = slices.Clone(r.Machine.Devices)
	r.Machine.Devices[card].Free = max(free, 0)
	return r
}

// shortBy is r with a neighbour that leaves p's first card this much short.
func shortBy(r planner.Request, p planner.Plan, short bytesize.Bytes) planner.Request {
	return withFree(r, 0, p.Footprint.Devices[0].Peak()-short)
}

func withHost(r planner.Request, limit bytesize.Bytes) planner.Request {
	r.Machine.Host.Available, r.Machine.Host.Limit = limit, limit
	return r
}

// footprint estimates a launch from its command line alone, as the server would read it.
func footprint(t require.TestingT, r planner.Request, l llama.Launch) estimator.Footprint {
	reread, err := llama.Parse(l.Build, l.Args, l.Env)
	require.NoError(t, err)
	return r.Estimator.Estimate(reread.Spec, r.Machine.Devices)
}

// spare is the least that a launch leaves on any card.
func spare(t require.TestingT, r planner.Request, l llama.Launch) bytesize.Bytes {
	least := bytesize.TiB
	for _, u := range footprint(t, r, l).Devices {
		least = min(least, r.Policy.Available(u.Device)-u.Peak())
	}
	return least
}

func changed(p planner.Plan) []string {
	var what []string
	for _, c := range p.Adjustments {
		what = append(what, c.What)
	}
	return what
}

func warnings(p planner.Plan) string { return strings.Join(p.Warnings, "\n") }

func share(t testing.TB, text string) planner.Share {
	t.Helper()
	var s planner.Share
	require.NoError(t, s.UnmarshalText([]byte(text)))
	return s
}
