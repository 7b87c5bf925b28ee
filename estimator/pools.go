package estimator

import (
	"slices"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// fewestTokens is the shortest share of a batch for which attention makes f16 copies of a quantized cache.
const fewestTokens = 3

// chargePools is given pools that have served one slot's longest prompt. It runs the other batches that take most from
// them: several slots' prompts at once, then one that checks drafts, for which the output layer sees more rows.
func (r *run) chargePools(s ggml.Scheduler, pools []cuda.Pool, outputs int64, main bool) {
	if len(r.accounts) == 0 {
		return
	}
	alone := make([]cuda.Pool, len(pools))
	if main {
		copy(alone, pools)
	}
	if slots := min(r.Slots, r.MicroBatch/fewestTokens); slots > 1 && r.Prompt(slots, r.tally.depth).Sequences > 1 && r.meetingsCount() {
		r.serve(s, r.Prompt(slots, r.tally.depth), true, pools)
	}
	if slots := r.MicroBatch / cuda.ScanChunk; slots > 1 && slots < r.Slots && r.Scans() {
		r.serve(s, r.Prompt(slots, r.tally.depth), true, pools)
	}
	if batch := r.Prompt(1, r.tally.depth); outputs > max(batch.Outputs, cuda.SmallQuantBatch) && !r.spec.Embeddings {
		batch.Outputs = min(outputs, batch.Tokens)
		r.serve(s, batch, false, pools)
	}

	ramp := cuda.Ramp{Step: ggml.Pad(r.MicroBatch, model.CellPadding)}
	if !r.Flash {
		ramp.LastShort = float64(r.HeldBack()) / float64(r.MicroBatch)
	}
	for i, a := range r.accounts {
		before := a.Unlikely
		if r.tally.chargePool(a, &pools[i], &alone[i], ramp, r.copies); main {
			a.Concurrent += a.Unlikely - before
		}
	}
	if r.spec.SplitMode == llama.SplitRow {
		r.chargeGuestPools(pools)
	}
}

// meetingsCount is false for a sketch to whose pool the prompts of several slots would add little.
func (r *run) meetingsCount() bool {
	return r.tally.sketches == nil || r.Scans() || !r.Flash || r.TypeK.Quantized() && !r.tally.build.Has(llama.DequantizedKVReserved)
}

// serve runs one batch, in which the prompts of several slots may meet.
func (r *run) serve(s ggml.Scheduler, batch model.Batch, meeting bool, pools []cuda.Pool) {
	if len(pools) == 0 {
		return
	}
	g := ggml.NewGraph()
	defer g.Release()
	r.Trace(g, batch, r.blocks(r.Distinct))
	s.Assign(g)
	r.draw(g, meeting, pools)
}

// draw takes from the pools what the operations of g need.
func (r *run) draw(g *ggml.Graph, meeting bool, pools []cuda.Pool) {
	for i := range pools {
		pools[i].Sudden = meeting && r.Streams > 1 // prompts are read in turn, and only their ends meet
		if r.joined() {
			pools[i].Share = r.share(i)
		}
	}
	for _, t := range g.Nodes() {
		for i, a := range r.accounts {
			if ggml.Place(r.placeOf(i)) == t.Place() {
				pools[i].Run(a.card, t)
			}
		}
	}
}

// chargeGuestPools adds the pool that each device keeps on every other, where it sends the input of each sliced product.
func (r *run) chargeGuestPools(pools []cuda.Pool) {
	for i, host := range r.accounts {
		for j := range pools {
			if i != j && r.shares[i] > 0 && slices.Contains(r.Layers, ggml.Place(j)) {
				host.Scratch += r.copies * bytesize.Bytes(pools[j].Guest(r.shares[i]))
			}
		}
	}
}

// chargePool adds count pools. Only as much as sure holds is certain.
func (t *tally) chargePool(a *account, pool, sure *cuda.Pool, ramp cuda.Ramp, count bytesize.Bytes) {
	size, sureSize := pool.Stacked(cuda.Ramp{}), sure.Stacked(ramp)
	if a.Device.LegacyPool && (t.hoarded || !t.build.Has(llama.LegacyPoolFlushes)) {
		sureSize = sure.Cached(ramp)
		size = max(sureSize, pool.Cached(cuda.Ramp{Step: ramp.Step}))
	}
	a.Scratch += count * bytesize.Bytes(size)
	a.Unlikely += count * bytesize.Bytes(size-sureSize)
	if pool.UsesCuBLAS() && a.Device.usesCUDACode() {
		a.CuBLAS += count * cuBLASPrior
		if !sure.UsesCuBLAS() {
			a.Unlikely += count * cuBLASPrior
		}
	}
}
