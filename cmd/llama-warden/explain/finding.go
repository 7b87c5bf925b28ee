package explain

import (
	"slices"
	"strings"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse"
	"llama-warden/logparse/diagnosis"
)

// Finding is what a log shows. A figure or name that it does not give is zero.
type Finding struct {
	Cause   diagnosis.Cause // one of those that a log alone can show
	Certain bool            // false: the log cannot tell, and Cause is the likeliest
	Summary string
	Device  string // "CPU" for RAM
	Buffer  string
	Bytes   bytesize.Bytes // the allocation that failed
	Free    bytesize.Bytes // what the device had left for it
	Short   bytesize.Bytes // at least this much more was needed
	Buffers []logparse.Buffers
	Advice  []string
	Notes   []string
	Quotes  []Quote
}

// failure returns the run's finding, if it failed.
func (r *run) failure() (Finding, bool) {
	claim := diagnosis.ReadLog(&r.log)
	if claim.Cause == diagnosis.Benign || claim.Kind == logparse.Killed && r.log.Stopping() {
		return Finding{}, false
	}
	f := Finding{
		Cause: claim.Cause, Certain: true, Summary: claim.Reason,
		Device: claim.Device, Buffer: claim.Buffer, Bytes: claim.Bytes, Free: claim.Free,
		Buffers: r.log.Buffers(), Notes: slices.Clone(r.notes), Quotes: r.evidence(claim.Kind),
	}
	if guess, unsure := guessFor(claim.Kind); unsure {
		f.Certain, f.Advice = false, guess.advice
		if guess.cause != "" {
			f.Cause = guess.cause
		}
	} else {
		f.Advice = adviceFor(claim)
	}
	f.Advice = fitted(f.Advice, f, &r.log)
	if f.Cause == diagnosis.Missing {
		f.Cause = diagnosis.BadModel
		if claim.Flag != "" {
			f.Cause = diagnosis.BadArgs
		}
	}
	if f.Cause.Memory() && f.Certain {
		f.measure(r.log.Devices())
	}
	if f.Device == logparse.Host {
		f.Device = "CPU"
	}
	return f, true
}

// measure works out the shortfall from what was free before the load and what the load had taken.
func (f *Finding) measure(devices []logparse.Device) {
	i := slices.IndexFunc(devices, func(d logparse.Device) bool { return d.Name == f.Device })
	known := f.Free > 0
	if !known && i >= 0 {
		f.Free = devices[i].Free
		for _, b := range f.Buffers {
			if b.Device == f.Device {
				f.Free -= b.Model + b.KV + b.Compute
			}
		}
		f.Free, known = max(f.Free, 0), true
	}
	switch {
	case f.Bytes == 0:
		f.Notes = append(f.Notes, "the log does not say how much was asked for")
	case !known:
		f.Notes = append(f.Notes, "the log does not say how much was free")
	case f.Bytes > f.Free:
		f.Short = f.Bytes - f.Free
	default:
		f.Notes = append(f.Notes, "by the log's own figures this should have fitted: another program took memory "+
			"meanwhile, or the driver's own use or its limit on one buffer was in the way")
	}
}

// noFailure describes a log whose last run is r.
func (r *run) noFailure() Finding {
	f := Finding{Cause: diagnosis.Benign, Buffers: r.log.Buffers(), Notes: r.notes}
	claim := diagnosis.ReadLog(&r.log)
	switch {
	case !r.recognised:
		f.Summary = "no line here is one that llama.cpp prints when it loads, serves or fails"
		f.Advice = []string{"capture the server's standard error as well: llama-server ... 2>&1"}
	case claim.Kind == logparse.Interrupted || claim.Kind == logparse.Killed:
		f.Summary = "it was asked to stop, and was ended before it had; it may have been hung"
	case r.log.Stopping() && r.log.Phase() == logparse.Serving:
		f.Summary, f.Certain = "it stopped on request", true
	case r.log.LongestPending() > 0:
		f.Summary, f.Advice = "the log ends during a request, with no error", lostTail
	case r.log.Phase() == logparse.Serving:
		f.Summary, f.Certain = claim.Reason, true
	default:
		f.Summary, f.Advice = "the log shows no failure, and no server that became ready", lostTail
	}
	return f
}

func (f *Finding) headline() string {
	text := string(f.Cause) + ": " + f.Summary
	if f.Short > 0 {
		text += ", at least " + f.Short.String() + " short"
	}
	if f.Device != "" && !f.Cause.Memory() && !strings.Contains(text, f.Device) {
		text += " on " + f.Device
	}
	if !f.Certain {
		text = "the log cannot tell; likeliest is " + text
	}
	return text
}
