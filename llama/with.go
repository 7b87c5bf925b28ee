package llama

import (
	"slices"
	"strconv"
	"strings"
)

// With returns the launch that runs s. What does not differ stays byte for
// byte, in its place; to have a value written out although it is the default,
// add it to s.Typed. Files and RPC workers are never changed, except that a
// draft model can be dropped. Where the build cannot do as asked, the result's
// Spec says what it will do.
func (l Launch) With(s Spec) Launch {
	e := l.editor()
	have := e.state()
	if have == nil {
		return l
	}
	want := &state{Spec: s}
	want.Overrides = s.effectiveOverrides()
	pinned := s.Typed &^ have.Typed &^ l.Spec.Typed

	e.editDraft(have.Draft, s.Draft)
	e.editFields(have, want, pinned)
	e.editLoading(have, want)
	e.editOverrides(have.Overrides, want.Overrides)
	e.editVariables(have, want)
	e.editSlots(want, pinned)

	l.Args, l.Env, l.Spec = join(e.tokens), e.env, s
	if result := e.state(); result != nil {
		l.Spec = result.Spec
		l.Spec.Typed, l.Spec.HideCards = s.Typed, s.HideCards
		if slices.Equal(result.Overrides, want.Overrides) {
			l.Spec.Overrides, l.Spec.CPUExperts = s.Overrides, s.CPUExperts
		}
		if l.Spec.Draft.IsZero() {
			l.Spec.Draft = Draft{}
		}
	}
	return l
}

// editFields handles the options that stand for one field each.
func (e *editor) editFields(have, want *state, pinned Options) {
	for _, o := range options {
		if o.format == nil || want.Draft.IsZero() && slices.Contains(draftOptions, o) {
			continue
		}
		switch value := o.format(want); {
		case value == o.format(have) && !pinned.Has(o.typed):
		case value == "":
			e.remove(o.name())
		default:
			e.set(o.name(), value)
		}
	}
	if s := e.state(); s != nil && s.UBatch != want.UBatch { // "-ub 0" follows the batch size
		e.set("-ub", strconv.Itoa(want.UBatch))
	}
}

// editSlots comes last, because dropping a draft model can change the slots.
func (e *editor) editSlots(want *state, pinned Options) {
	have := e.state()
	if have == nil || have.Slots == want.Slots && have.UnifiedKV == want.UnifiedKV && !pinned.Has(Slots|UnifiedKV) {
		return
	}
	// Naming the number ends the automatic choice of a unified cache.
	if have.Slots != want.Slots || !have.Typed.Has(Slots) || e.build.Has(OneSlotMeansFour) && !e.build.Has(AutoSlots) {
		e.set("-np", strconv.Itoa(want.Slots))
	}
	// For one slot a unified cache is the same thing, and keeps one from meaning four.
	mayMeanFour := e.build.Last >= int(OneSlotMeansFour) && !e.build.Has(AutoSlots) && want.Draft.IsZero()
	unified := want.UnifiedKV || want.Slots == 1 && mayMeanFour
	if have = e.state(); have != nil && (have.UnifiedKV != unified || have.Slots != want.Slots) {
		e.set("-kvu", formatBool(unified))
	}
}

func (e *editor) editDraft(have, want Draft) {
	if want.Model.IsZero() && !have.Model.IsZero() {
		e.clear("-md", func(s *state) string { return s.Draft.Model.Path })
		e.clear("-hfd", func(s *state) string { return s.Draft.Model.HFRepo })
	}
	if slices.Equal(have.Types, want.Types) {
		return
	}
	e.tokens = slices.DeleteFunc(e.tokens, func(t token) bool { return t.flag == "--spec-default" })
	if len(want.Types) == 0 {
		e.remove("--spec-type")
	} else {
		e.set("--spec-type", strings.Join(want.Types, ","))
	}
}

func (e *editor) editVariables(have, want *state) {
	edit := func(name string, present, wanted bool) {
		if !wanted {
			e.env = withoutVariable(e.env, name)
		} else if !present {
			e.env = withVariable(e.env, name, "1")
		}
	}
	edit(disableGraphsVariable, !have.CUDAGraphs, !want.CUDAGraphs)
	edit(unifiedMemoryVariable, have.UnifiedMemory, want.UnifiedMemory)
	if want.HideCards {
		e.env = withVariable(e.env, "CUDA_VISIBLE_DEVICES", "")
	}
}
