package planner

import (
	"slices"
	"sort"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// A descent is one trip down the ladder.
type descent struct {
	solver
	from                  candidate
	steps                 []Step // in the order to take them
	minContext, minLayers int
	mayPage               bool // mapped weights may go to a host that must read them from disk
}

// A stepTaken is how far a descent has gone on one rung.
type stepTaken struct {
	rung
	moves []move
	depth int // 0: not taken; otherwise moves[depth-1]
}

func (d descent) splitOpen() bool {
	return len(d.from.spec.TensorSplit) == 0 || slices.Contains(d.steps, stepSplit)
}

// solve returns the launch that fits by the cheapest steps. If there is none, it returns the
// one that comes closest.
//
// It takes whole steps, in order, until they are enough. Then it gives back all that it can,
// starting with the costliest, so that no step goes further than it must.
func (d descent) solve() (candidate, bool) {
	return d.quickly(func(s solver) (candidate, bool) {
		d.solver = s
		return d.search()
	})
}

func (d descent) search() (candidate, bool) {
	path := d.path()
	best := d.descend(path)
	for _, st := range margins[1:] {
		if !d.fits(best) && st.margin < d.margin {
			d.margin, d.caution = st.margin, st.caution
			best = d.place(d.specAt(path))
		}
	}
	if !d.fits(best) {
		return best, false
	}
	for i := range slices.Backward(path) {
		best, path[i].depth, _ = d.least(path[i].depth, d.fits, func(depth int) candidate {
			path[i].depth = depth
			return d.place(d.specAt(path))
		})
	}
	return best, true
}

// possible reports whether solve would succeed, for much less work.
func (d descent) possible() bool {
	path, rough := d.path(), d
	rough.sketching = true
	if d.fitsAmply(rough.descend(path)) {
		return true
	}
	d.margin, d.caution = 0, 0
	bound := d
	bound.bounding = true
	return bound.fits(bound.place(d.specAt(path))) && d.fits(d.place(d.specAt(path)))
}

func (d descent) path() []stepTaken {
	var path []stepTaken
	for i, step := range d.steps {
		at := slices.IndexFunc(ladder, func(r rung) bool { return r.step == step })
		if at >= 0 && slices.Index(d.steps, step) == i {
			path = append(path, stepTaken{rung: ladder[at], moves: ladder[at].moves(d)})
		}
	}
	return path
}

// specAt applies the moves in the ladder's own order, because later rungs build on earlier ones.
func (d descent) specAt(path []stepTaken) llama.Spec {
	spec := d.from.spec
	for _, r := range ladder {
		for _, f := range path {
			if f.step == r.step && f.depth > 0 {
				f.moves[f.depth-1](&spec)
			}
		}
	}
	return spec
}

// descend takes each step as far as it goes, until the launch fits. It first passes over steps
// that do next to nothing for this shortage, and comes back to them only if the rest fall short.
func (d descent) descend(path []stepTaken) candidate {
	best := d.place(d.from.spec)
	for _, worthwhile := range []bytesize.Bytes{d.deficit(best) / 16, 0} {
		for i := 0; i < len(path) && !d.fits(best); i++ {
			f := &path[i]
			if f.depth > 0 {
				continue
			}
			f.depth = d.deepest(path, f)
			c := d.place(d.specAt(path))
			// An open split may gain nothing now, but lets later steps help every device.
			if !d.fits(c) && d.gain(best, c) < worthwhile && f.step != stepSplit {
				f.depth = 0
				continue
			}
			if c.FlashAttn != best.FlashAttn {
				i = -1 // a quantized cache that was passed over may now be possible
			}
			best = c
		}
	}
	return best
}

// gain is how much nearer to fitting a step brings a launch.
func (d descent) gain(from, to candidate) bytesize.Bytes {
	if to.Invalid != "" || to.FlashAttnUnsupported && !from.FlashAttnUnsupported {
		return -unlimited
	}
	gain := d.deficit(from) - d.deficit(to)
	if d.deviceDeficit(from) > 0 {
		return max(gain, d.totalSlack(to)-d.totalSlack(from)) // what one device gains can reach another
	}
	return gain
}

// deepest is how far f can go. A host that is short takes nothing more, and any other only what
// it has room for.
func (d descent) deepest(path []stepTaken, f *stepTaken) int {
	if !f.toHost || len(f.moves) == 0 {
		return len(f.moves)
	}
	if d.under(tight).hostDeficit(d.from) > 0 {
		return 0
	}
	overflows := func(estimate func(llama.Spec) candidate) func(int) bool {
		return func(i int) bool {
			f.depth = i + 1
			c := estimate(d.specAt(path))
			return d.hostDeficit(c) > 0 || !d.mayPage && !d.weightsStayInRAM(c)
		}
	}
	// Weights and caches nearly always decide, and cost far less to work out than the rest.
	most := sort.Search(len(f.moves), overflows(d.floor))
	if most == 0 || !overflows(d.estimate)(most-1) {
		return most
	}
	return sort.Search(most-1, overflows(d.estimate))
}
