package planner

import "llama-warden/llama/bytesize"

// A choice is made again only for this much more context, or this share of the weights coming back to a GPU.
const (
	muchMoreContext = 1.5
	muchMoreWeight  = 0.05
)

// Improve plans the next start of a service that runs as running, and reports whether that is worth a restart:
// it restores what was given up, or the values left unset would now be chosen much better. With anyGain, better is
// enough. The plan's Asked is what later recoveries should start from.
func Improve(r Request, asked, running Plan, anyGain bool) (next Plan, worthwhile bool) {
	next = Recover(r, asked, 0)
	if r.Estimator != nil && !running.LeftToFit {
		if afresh := Decide(r); afresh.Verdict != Refused && (next.Verdict == Refused || gains(next, afresh, anyGain)) {
			next = afresh
		}
	}
	switch {
	case next.Verdict == Refused:
		return next, false
	case running.Degraded && !next.Degraded, next.Launch.Spec.CUDAGraphs && !running.Launch.Spec.CUDAGraphs:
		return next, true
	}
	return next, gains(running, next, anyGain)
}

// gains reports whether to has more context or more of the model on GPUs than from, and no less of the other.
func gains(from, to Plan, anyGain bool) bool {
	if from.LeftToFit || to.LeftToFit {
		return false
	}
	context := float64(to.Footprint.Context) / float64(max(from.Footprint.Context, 1))
	moved := float64(to.offloaded()-from.offloaded()) / float64(max(to.offloaded(), 1))
	if anyGain {
		return moved > 0 || moved == 0 && context > 1
	}
	return moved >= muchMoreWeight || moved >= 0 && context >= muchMoreContext
}

func (p Plan) offloaded() (weights bytesize.Bytes) {
	for _, u := range p.Footprint.Devices {
		weights += u.Model
	}
	return weights
}
