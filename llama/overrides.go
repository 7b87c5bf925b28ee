package llama

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	cpuBuffer = "CPU"
	maxBlocks = 512 // LLAMA_MAX_LAYERS

	// expertTensors is what -cmoe matches. Older builds leave out gate_up, and load no model that has it.
	expertTensors = `\.ffn_(up|down|gate|gate_up)_(ch|)exps`
	denseTensors  = `\.ffn_(up|down|gate)\.`
)

// onCPU keeps on the CPU some tensors of the blocks whose numbers match a pattern.
func onCPU(blocks, tensors string) TensorOverride {
	return TensorOverride{Pattern: `blk\.` + blocks + tensors, Buffer: cpuBuffer}
}

func expertsOf(blocks string) TensorOverride { return onCPU(blocks, expertTensors) }

// ofFirst is what -ncmoe n and -ncffn n stand for.
func ofFirst(n int, tensors string) []TensorOverride {
	var overrides []TensorOverride
	for block := range min(n, maxBlocks) {
		overrides = append(overrides, onCPU(strconv.Itoa(block), tensors))
	}
	return overrides
}

// leadingExperts returns the largest n for which overrides begins as -ncmoe n does.
func leadingExperts(overrides []TensorOverride) int {
	n := 0
	for n < min(len(overrides), maxBlocks) && overrides[n] == expertsOf(strconv.Itoa(n)) {
		n++
	}
	return n
}

func mainOverrides(s *state) *[]TensorOverride  { return &s.Overrides }
func draftOverrides(s *state) *[]TensorOverride { return &s.Draft.Overrides }

func overrideList(o option, at func(*state) *[]TensorOverride) *option {
	return custom(o, func(s *state, value string) error {
		for item := range strings.SplitSeq(strings.TrimSuffix(value, ","), ",") {
			pattern, buffer, found := strings.Cut(item, "=")
			if !found {
				return fmt.Errorf("%q is not PATTERN=BUFFER; a pattern cannot hold a comma", item)
			}
			*at(s) = append(*at(s), TensorOverride{Pattern: pattern, Buffer: buffer})
		}
		return nil
	})
}

func allExperts(o option, at func(*state) *[]TensorOverride) *option {
	o.bare = true
	return custom(o, func(s *state, _ string) error {
		*at(s) = append(*at(s), TensorOverride{Pattern: expertTensors, Buffer: cpuBuffer})
		return nil
	})
}

func firstBlocks(o option, tensors string, at func(*state) *[]TensorOverride) *option {
	return custom(o, func(s *state, value string) error {
		n, err := parseInt(value)
		if n < 0 {
			return errors.New("the number of blocks cannot be negative")
		}
		*at(s) = append(*at(s), ofFirst(n, tensors)...)
		return err
	})
}

// effectiveOverrides is the list that the server must get: CPUExperts first,
// because the first match wins, and as one -ncmoe where that says the same.
func (s Spec) effectiveOverrides() []TensorOverride {
	if len(s.CPUExperts) == 0 {
		return s.Overrides
	}
	typed := leadingExperts(s.Overrides)
	blocks := slices.Compact(slices.Sorted(slices.Values(s.CPUExperts)))
	blocks = slices.DeleteFunc(blocks, func(block int) bool { return block < typed })
	if len(blocks) == 0 || blocks[len(blocks)-1] == typed+len(blocks)-1 {
		return slices.Concat(ofFirst(typed+len(blocks), expertTensors), s.Overrides[typed:])
	}
	pattern := "(" + strings.ReplaceAll(formatList(blocks, strconv.Itoa), ",", "|") + ")"
	return slices.Concat([]TensorOverride{expertsOf(pattern)}, s.Overrides)
}

// editOverrides makes the accumulating flags add up to want, in that order.
func (e *editor) editOverrides(have, want []TensorOverride) {
	if slices.Equal(have, want) {
		return
	}
	isOverride := func(t token) bool { return t.option != nil && t.option.typed == Overrides }
	var fromArgs []setting
	first, last := -1, len(e.tokens)-1
	for i, t := range e.tokens {
		if isOverride(t) {
			if last = i; first < 0 {
				first = i
			}
			fromArgs = append(fromArgs, t.setting())
		}
	}

	// The user's flags stay as they are if ours can go in front without repeating one.
	added := len(want) - len(have)
	if added > 0 && first >= 0 && slices.Equal(want[added:], have) && slices.Equal(e.overridesOf(fromArgs), have) {
		ours := e.overrideTokens(want[:added])
		if !slices.ContainsFunc(ours, func(t token) bool { return e.lastIndex(t.option) >= 0 }) {
			e.tokens = slices.Insert(e.tokens, first, ours...)
			return
		}
	}

	// Those in config.ini cannot be taken back. The rest go where the last one was, after any --rpc.
	fixed := e.overridesOf(e.config)
	want = slices.DeleteFunc(slices.Clone(want), func(o TensorOverride) bool { return slices.Contains(fixed, o) })
	at := last + 1 - len(fromArgs)
	e.remove("-ot", "-cmoe", "-ncmoe", "-ncffn")
	e.tokens = slices.Insert(e.tokens, at, e.overrideTokens(want)...)
}

func (e *editor) overridesOf(settings []setting) []TensorOverride {
	s := state{build: e.build}
	_ = s.apply(settings) // Parse has accepted them
	return s.Overrides
}

func (e *editor) overrideTokens(overrides []TensorOverride) []token {
	var tokens []token
	if n := leadingExperts(overrides); n > 0 && e.build.Accepts("-ncmoe") {
		tokens, overrides = append(tokens, e.token("-ncmoe", strconv.Itoa(n))), overrides[n:]
	}
	if len(overrides) > 0 {
		list := formatList(overrides, func(o TensorOverride) string { return o.Pattern + "=" + o.Buffer })
		tokens = append(tokens, e.token("-ot", list))
	}
	return tokens
}
