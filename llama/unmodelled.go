package llama

import (
	"cmp"
	"slices"
)

// Unmodelled is a flag, or a flag's value, that the server takes and our tables lack. It may move memory.
type Unmodelled struct {
	Flag   string
	Values []string // they may be secrets
}

// unknownOption stands for a flag of the build's help that no table has. It is nil for any other.
func (b Build) unknownOption(flag string) *option {
	entry := b.help[flag]
	if entry == nil || b.option(flag) != nil || slices.ContainsFunc(entry.names, harmless) {
		return nil
	}
	return custom(option{names: entry.names[0], bare: entry.arity == 0}, func(s *state, value string) error {
		switch negation := slices.IndexFunc(entry.names, negates); {
		case entry.arity > 0:
			s.Unmodelled = append(s.Unmodelled, Unmodelled{entry.names[0], []string{value}})
		case isTruthy(value) != negates(entry.names[0]):
			s.Unmodelled = append(s.Unmodelled, Unmodelled{Flag: entry.names[0]})
		case negation > 0:
			s.Unmodelled = append(s.Unmodelled, Unmodelled{Flag: entry.names[negation]})
		}
		return nil
	})
}

// unknownToken is the setting for a typed flag that no table has, if the build may take it.
func (b Build) unknownToken(t token) []setting {
	if t.flag == "" || t.option != nil || b.unknownOption(t.flag) == nil && (!b.Opaque() || harmless(t.flag)) {
		return nil
	}
	return []setting{{option: custom(option{}, func(s *state, _ string) error {
		s.Unmodelled = append(s.Unmodelled, Unmodelled{t.flag, t.words[1:]})
		return nil
	})}}
}

func harmless(flag string) bool {
	_, known := otherArity(flag)
	return known
}

// unknownOptions has one option for each flag of the help that no table has.
func (b Build) unknownOptions() []*option {
	var unknown []*option
	for flag := range b.help {
		if o := b.unknownOption(flag); o != nil && o.name() == flag {
			unknown = append(unknown, o)
		}
	}
	slices.SortFunc(unknown, func(x, y *option) int { return cmp.Compare(x.names, y.names) })
	return unknown
}

// UnknownFlags lists the flags of the build's help that no table has.
func (b Build) UnknownFlags() []string {
	var flags []string
	for _, o := range b.unknown {
		flags = append(flags, o.name())
	}
	return flags
}

// UnknownValues lists, as "flag value", the choices that the build's help offers and our tables lack.
func (b Build) UnknownValues() []string {
	var unknown []string
	for _, o := range options {
		for _, entry := range b.entries(o) {
			for _, value := range entry.choices() {
				if s := b.defaults(); o.read != nil && s.apply([]setting{{option: o, value: value}}) == nil && s.Unmodelled != nil {
					unknown = append(unknown, o.name()+" "+value)
				}
			}
		}
	}
	return unknown
}

// Newer reports whether the build is later than any whose source was read. One that is built from a shallow
// clone has no number, so only its flags show that.
func (b Build) Newer() bool {
	return b.First > Newest || b.Last > Newest && b.help != nil &&
		(len(b.unknown) > 0 || slices.ContainsFunc(options, func(o *option) bool { return o.since > Newest && len(b.entries(o)) > 0 }))
}
