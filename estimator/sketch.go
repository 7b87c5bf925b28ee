package estimator

import (
	"cmp"
	"encoding/binary"

	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// Remembering returns an estimator whose sketches remember their graphs for each other, for as long as it lives. It
// must always be given the same devices.
func (e *Estimator) Remembering() *Estimator {
	remembering := *e
	remembering.memory = cmp.Or(e.memory, new(sketches))
	return &remembering
}

// Sketching returns a Remembering estimator for searches. Its weights and caches are exact, but it replays only one
// block of each class, so its compute buffers and pools may be a little off.
func (e *Estimator) Sketching() *Estimator {
	sketching := e.Remembering()
	sketching.sketches = sketching.memory
	return sketching
}

// sketches are the results of the graphs that have been replayed.
type sketches struct {
	layouts memo[layoutQuestion, layout]
	charges memo[outline, graphCharge]
	strays  memo[strayQuestion, bool]
	work    memo[workQuestion, ggml.Workload]
}

// An outline is what a search varies of a run's graphs.
type outline struct {
	model                      *model.Model
	classes                    string // each block that stands for one, and its places
	total, slots, streams      int64
	microBatch, outputs        int64
	typeK, typeV               gguf.Type
	flash, fusedDelta, predict bool
	pipelined, pinned          bool
	accounts                   int
}

type strayQuestion struct {
	outline
	op ggml.Op
}

type workQuestion struct {
	outline
	batch           model.Batch
	full, inWindows int64 // cells that are read
}

func (r *run) outline(outputs int64) outline {
	classes := []byte{byte(r.Layers[r.Blocks()])}
	for _, class := range r.classes {
		classes = append(binary.AppendUvarint(classes, uint64(class.Block)), byte(class.Strays))
		classes = append(classes, byte(r.Layers[class.Block]), byte(r.Layers[r.Lender(class.Block)]))
	}
	return outline{
		r.Model, string(classes), r.Total, r.Slots, r.Streams, r.MicroBatch, outputs, r.TypeK, r.TypeV,
		r.Flash, r.FusedDelta, r.Predict, r.scheduler().Pipelined, r.Pinned, len(r.accounts),
	}
}

// A graphCharge is what a run's graphs add to the host and to each of its accounts.
type graphCharge struct {
	host     bytesize.Bytes
	accounts []account
}

// chargeSketch is chargeGraphs from memory.
func (r *run) chargeSketch(outputs int64, main bool) {
	key, host := r.outline(outputs), &r.tally.summary.Host
	charge := r.tally.sketches.charges.ask(key, func() graphCharge {
		alone, before := *r, host.Compute
		charge := graphCharge{accounts: make([]account, len(r.accounts))}
		alone.accounts = nil
		for i, a := range r.accounts {
			charge.accounts[i].Device, charge.accounts[i].card = a.Device, a.card
			alone.accounts = append(alone.accounts, &charge.accounts[i])
		}
		alone.chargeGraphs(outputs, main)
		charge.host, host.Compute = host.Compute-before, before
		return charge
	})
	host.Compute += charge.host
	r.tally.pipelined = r.tally.pipelined || key.pipelined
	for i, a := range r.accounts {
		c := &charge.accounts[i]
		a.Compute, a.Scratch, a.CuBLAS, a.rounding = a.Compute+c.Compute, a.Scratch+c.Scratch, a.CuBLAS+c.CuBLAS, a.rounding+c.rounding
		a.Unlikely, a.Concurrent = a.Unlikely+c.Unlikely, a.Concurrent+c.Concurrent
		for _, class := range r.classes {
			if int(r.Layers[class.Block]) == r.placeOf(i) {
				a.Compute += bytesize.Bytes((class.Count - 1) * float64(r.Zeros(class.Block)))
			}
		}
	}
}

// blocks is the ones to replay: exact's, unless this is a sketch.
func (r *run) blocks(exact func() []int) []int {
	if r.tally.sketches != nil {
		return model.Blocks(r.classes)
	}
	return exact()
}

// A layout is where the weights are, and the classes of blocks that follow from that.
type layout struct {
	homes   []ggml.Place
	classes []model.Class
}

type layoutQuestion struct {
	model    *model.Model
	places   string // of the layers, and then the blocks whose experts are on the host
	accounts int
}

// layOut spares a sketch the passes over every weight.
func (r *run) layOut(workOut func() layout) layout {
	if r.tally.sketches == nil {
		return workOut()
	}
	places := make([]byte, 0, 2*len(r.Layers))
	for _, place := range r.Layers {
		places = append(places, byte(place))
	}
	for _, block := range r.spec.CPUExperts {
		places = binary.AppendVarint(places, int64(block))
	}
	return r.tally.sketches.layouts.ask(layoutQuestion{r.Model, string(places), len(r.accounts)}, workOut)
}
