package estimator

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

const (
	// UsualDepth is how many tokens a request is taken to hold. It is the same for every launch, so that they compare.
	UsualDepth = 4096
	// These stand in for what speculation brings, which depends on the text: with a model, and by lookup alone.
	draftGain, lookupGain = 1.5, 1.05
)

// Speed is how fast a launch serves one request. The zero value is unknown.
type Speed struct{ Generation, Prompt Rate }

// Rate is a number of tokens a second. Unless it is Measured, it means something only beside another.
type Rate struct {
	Tokens   float64
	Measured bool // the machine's Pace covers every part that takes time
}

// Ratio is one launch's speed as a multiple of another's. The zero value is unknown.
type Ratio struct{ Generation, Prompt float64 }

// Same reports whether nobody would notice the difference.
func (r Ratio) Same() bool {
	const noticeable = 0.015
	return math.Abs(r.Generation-1) < noticeable && math.Abs(r.Prompt-1) < noticeable
}

// String is the ratio for people.
func (r Ratio) String() string {
	if r.Same() {
		return "the same speed"
	}
	percent := func(ratio float64) float64 { return max(math.Round(100*ratio), 1) }
	return fmt.Sprintf("generation at %.0f%% and prompts at %.0f%% of the speed", percent(r.Generation), percent(r.Prompt))
}

// Over compares s with another speed.
func (s Speed) Over(other Speed) Ratio {
	if s.Prompt.Tokens == 0 || other.Prompt.Tokens == 0 {
		return Ratio{}
	}
	return Ratio{s.Generation.Tokens / other.Generation.Tokens, s.Prompt.Tokens / other.Prompt.Tokens}
}

// Speed predicts how fast spec runs on a machine, at the UsualDepth.
func (e *Estimator) Speed(spec llama.Spec, m Machine) Speed { return e.SpeedAt(spec, m, UsualDepth) }

// SpeedAt is Speed for a request that holds that many tokens.
func (e *Estimator) SpeedAt(spec llama.Spec, m Machine, depth int) Speed {
	r := e.placed(spec, m)
	s := Speed{
		Generation: m.Pace.Generation.rate(r.timeFor(1, int64(depth), m.Host)),
		Prompt:     m.Pace.Prompt.rate(r.timeFor(r.MicroBatch, int64(depth), m.Host)),
	}
	switch d := spec.Draft; {
	case !d.Model.IsZero() || d.RollsBack():
		s.Generation = Rate{Tokens: s.Generation.Tokens * draftGain}
	case !d.IsZero():
		s.Generation = Rate{Tokens: s.Generation.Tokens * lookupGain}
	}
	return s
}

func (e *Estimator) placed(spec llama.Spec, m Machine) *run {
	t := &tally{build: e.build, devices: m.Devices, sketches: cmp.Or(e.sketches, new(sketches))}
	if spec.HideCards {
		t.devices = nil
	}
	if spec.UnifiedKV {
		spec.Slots = 1 // the cells of the others are masked
	}
	return t.place(e.main, spec, false)
}

// A tokenTime is the seconds that one token takes, by the rates alone.
type tokenTime struct {
	devices, host float64
	weights       gguf.Type // of most that the host reads
}

func (r *run) workload(batch model.Batch) ggml.Workload {
	question := workQuestion{outline: r.outline(1), batch: batch}
	question.total, question.microBatch = 0, 0
	question.full, question.inWindows = r.CellsRead(batch)
	return r.tally.sketches.work.ask(question, func() ggml.Workload {
		g := ggml.NewGraph()
		defer g.Release()
		r.Trace(g, batch, model.Blocks(r.classes))
		r.scheduler().Assign(g)
		return g.Workload()
	})
}

// timeFor replays one batch. The places take turns, so their times add up.
func (r *run) timeFor(tokens, depth int64, h Host) tokenTime {
	batch := model.Batch{Sequences: 1, Tokens: max(tokens, 1), Outputs: 1, Depth: max(depth, 1)}
	host, devices := r.workload(batch).Total(r.places(), func(block int) ggml.Multiple {
		if i := slices.IndexFunc(r.classes, func(c model.Class) bool { return c.Block == block }); i >= 0 {
			return r.classes[i].Multiple
		}
		return ggml.Multiple{Count: 1}
	})

	total := tokenTime{host: h.rates(r.spec.Threads).seconds(host) / float64(batch.Tokens)}
	for _, kind := range slices.Sorted(maps.Keys(host.Weights)) {
		if host.Weights[kind] > host.Weights[total.weights] {
			total.weights = kind
		}
	}
	for i, work := range devices {
		total.devices += r.deviceSeconds(i, work) / float64(batch.Tokens)
	}
	return total
}

func (r *run) deviceSeconds(place int, w ggml.Work) float64 {
	if !r.joined() {
		return r.accounts[place].Device.rates(r.spec.CUDAGraphs).seconds(w)
	}
	// Each card does its share at once, and they add up their results twice in a block.
	var slowest float64
	for i, a := range r.accounts {
		own, share := w, r.share(i)
		own.Bytes, own.Products, own.Attention = share*w.Bytes, share*w.Products, share*w.Attention
		own.Handovers += float64(2 * r.Blocks() * min(len(r.accounts)-1, 1))
		slowest = max(slowest, a.Device.rates(r.spec.CUDAGraphs).seconds(own))
	}
	return slowest
}
