package notice

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"al.essio.dev/pkg/shellescape"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
)

// idle is how much of a card a driver or a console may hold before it is worth a mention.
const idle = 64 * bytesize.MiB

// Refusal explains a refused plan. The headline stands alone, because it is all that systemctl
// status shows. The detail is indented, and ends in a newline.
func Refusal(r planner.Request, p planner.Plan) (headline, detail string) {
	short := p.Shortfall
	where, lines := "of host RAM", hostLines(r, p)
	if i := slices.IndexFunc(p.Footprint.Devices, func(u estimator.Usage) bool { return u.Device.Name == short.Device }); i >= 0 {
		u := p.Footprint.Devices[i]
		where, lines = "on "+u.Device.Name, deviceLines(r, p, u)
		if u.Device.Description != "" {
			where += " (" + Card(u.Device) + ")"
		}
	}
	headline = fmt.Sprintf("refused: needs %s %s, %s available, %s short",
		short.Need, where, short.Available.Figure(), max(short.Need-short.Available, bytesize.MiB).Figure())

	var b strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&b, "  %s\n", line)
	}
	for _, warning := range p.Warnings {
		fmt.Fprintf(&b, "  Note: %s.\n", warning)
	}
	fmt.Fprintf(&b, "\n%s\n  %s\n", alternatives(p), waysOut(r, p))
	return headline, b.String()
}

func deviceLines(r planner.Request, p planner.Plan, u estimator.Usage) []string {
	lines := []string{
		fmt.Sprintf("weights %s + KV %s + compute %s + scratch %s + driver %s",
			u.Model.Figure(), u.KV.Figure(), u.Compute.Figure(), u.Scratch.Figure(), u.Overhead.Figure()),
		culprit(r, p.Footprint),
	}
	if capped := r.Policy.Available(u.Device); capped < u.Device.Free {
		lines = append(lines, fmt.Sprintf("%s is free, but budget and leave allow this server %s.", u.Device.Free, capped))
	}
	if hidden := r.Lessons.Memory[u.Device.Name].Hidden; hidden > 0 {
		lines = append(lines, fmt.Sprintf("An earlier failure showed a need for %s beyond the estimate, which is set aside.", hidden))
	}
	var others bytesize.Bytes
	for _, u := range p.Footprint.Devices {
		others += max(u.Device.Total-u.Device.Free, 0)
	}
	gpus := "this GPU"
	if len(p.Footprint.Devices) > 1 {
		gpus = "these GPUs"
	}
	switch {
	case p.Shortfall.HeldByOthers:
		return append(lines, fmt.Sprintf("Other programs hold %s of %s; it will fit once they let go.", others, gpus))
	case others > idle:
		return append(lines, fmt.Sprintf("Other programs hold %s of %s, but it would not fit without them, so waiting will not help.", others, gpus))
	}
	return append(lines, fmt.Sprintf("Nothing else is using %s, so waiting will not help.", gpus))
}

// culprit names what dominates: the weights if they cannot fit by themselves, otherwise the
// largest of the terms that flags can change.
func culprit(r planner.Request, f estimator.Footprint) string {
	var all estimator.Usage
	var available, total bytesize.Bytes
	for _, u := range f.Devices {
		own, _ := r.Available(u.Device)
		available, total = available+own, total+u.Device.Total
		all.Model, all.KV, all.Overhead = all.Model+u.Model, all.KV+u.KV, all.Overhead+u.Overhead
		all.Compute, all.Scratch = all.Compute+u.Compute, all.Scratch+u.Scratch
	}
	inAll := ""
	if len(f.Devices) > 1 {
		inAll = fmt.Sprintf(" over %d GPUs", len(f.Devices))
	}
	switch {
	case len(f.Devices) > 1 && all.Peak() <= available:
		return fmt.Sprintf("The split is the trouble: together the GPUs have %s, for a need of %s.", available, all.Peak().Figure())
	case all.Model+all.Overhead > available && all.Model+all.Overhead <= total:
		return fmt.Sprintf("What is left to this server does not hold even the weights: %s%s.", all.Model, inAll)
	case all.Model+all.Overhead > available:
		return fmt.Sprintf("The weights alone are too large: %s%s.", all.Model, inAll)
	case all.KV >= all.Compute+all.Scratch:
		return fmt.Sprintf("The weights fit; the KV cache is what does not: %s%s for %s tokens.", all.KV, inAll, count(f.Context))
	case !f.FlashAttn:
		return fmt.Sprintf("The weights fit; attention without flash attention does not: %s%s of compute and scratch, beside a KV cache of %s.",
			all.Compute+all.Scratch, inAll, all.KV.Figure())
	}
	return fmt.Sprintf("The weights fit; the compute buffers do not: %s%s, beside a KV cache of %s.", all.Compute+all.Scratch, inAll, all.KV.Figure())
}

func hostLines(r planner.Request, p planner.Plan) []string {
	h := p.Footprint.Host
	terms := fmt.Sprintf("weights %s + KV %s + compute %s + program %s", h.Model.Figure(), h.KV.Figure(), h.Compute.Figure(), h.Base.Figure())
	if p.Shortfall.Need > h.AtLoad() {
		terms += " + caches " + (h.PromptCache + h.Checkpoints).Figure()
	}
	lines := []string{terms}
	switch {
	case h.KV > max(h.Model, h.Compute):
		lines = append(lines, fmt.Sprintf("The KV cache is the largest part: %s for %s tokens.", h.KV, count(p.Footprint.Context)))
	case h.Model > h.Compute && !p.Launch.Spec.Mmap:
		lines = append(lines, "The weights are the largest part, and without mmap they all need RAM.")
	}
	if p.Shortfall.HeldByOthers {
		return append(lines, "Other programs hold the memory; it will fit once they let go.")
	}
	return append(lines, fmt.Sprintf("The limit is %s (%s), so waiting will not help.", r.Machine.Host.Limit, r.Machine.Host.Source))
}

func alternatives(p planner.Plan) string {
	if len(p.Alternatives) == 0 {
		return "  No change of flags was found that fits; try a smaller model or more memory.\n"
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 6, ' ', 0)
	fmt.Fprintln(table, "  Any one of these fits:\twhat you give up")
	for _, a := range p.Alternatives {
		fmt.Fprintf(table, "    %s\t%s\n", shellescape.QuoteCommand(a.Flags), a.GivesUp)
	}
	_ = table.Flush() // a Builder cannot fail
	return b.String()
}

func waysOut(r planner.Request, p planner.Plan) string {
	const anyway, gap = "Start anyway: --warden-mode observe", "      "
	switch {
	case len(p.Alternatives) == 0:
		return anyway
	case p.Shortfall.Degradable:
		return "Let the warden choose: --warden-mode fit" + gap + anyway
	case r.Policy.Mode == planner.Fit || r.Lessons.Failed:
		return "Let the warden give up more: --warden-min-ctx, --warden-allow" + gap + anyway
	}
	return "Let the warden choose: --warden-mode fit, with a lower --warden-min-ctx or more in --warden-allow\n  " + anyway
}
