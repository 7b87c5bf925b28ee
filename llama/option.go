package llama

import (
	"strconv"
	"strings"
	"sync"
)

// option is one of llama-server's flags whose meaning the warden follows.
type option struct {
	names string // its spellings, between spaces; the first is the one that the warden writes
	env   string // its variable in the newest build; a build's own help outranks this
	since Change // for builds that have no help to ask
	typed Options

	bare   bool // it takes no value: "on" stands for the flag, and "off" for its negation
	secret bool

	read func(s *state, value string) error
	// format gives the value that would produce a Spec. With uses it to see
	// what differs, and leaves alone the options that have none.
	format func(s *state) string
}

func (o *option) name() string {
	name, _, _ := strings.Cut(o.names, " ")
	return name
}

// negates reports whether a spelling of a bare option turns it off.
func negates(flag string) bool {
	return strings.HasPrefix(strings.TrimLeft(flag, "-"), "no-") || flag == "-nkvo" || flag == "-nr" || flag == "-ndio"
}

var optionsByName = sync.OnceValue(func() map[string]*option {
	index := map[string]*option{}
	for _, o := range options {
		for name := range strings.FieldsSeq(o.names) {
			index[name] = o
		}
	}
	return index
})

func optionNamed(flag string) *option { return optionsByName()[flag] }

// field is an option that sets one field of the state, the last value winning.
func field[T any](o option, at func(*state) *T, parse func(string) (T, error), format func(T) string) *option {
	o.read = func(s *state, value string) (err error) {
		*at(s), err = parse(value)
		return err
	}
	if format != nil {
		o.format = func(s *state) string { return format(*at(s)) }
	}
	return &o
}

func number(o option, at func(*state) *int) *option { return field(o, at, parseInt, strconv.Itoa) }

func text(o option, at func(*state) *string) *option {
	return field(o, at, func(value string) (string, error) { return value, nil }, nil)
}

func toggle(o option, at func(*state) *bool) *option {
	o.bare = true
	return field(o, at, parseBool, formatBool)
}

func cacheType(o option, at func(*state) *string) *option {
	o.format = func(s *state) string { return *at(s) }
	return custom(o, func(s *state, name string) error {
		*at(s) = name // even if it is unknown, for a fork that has it
		_, err := choose(name, s.build.cacheTypes())
		return err
	})
}

// custom is an option that does more than set one field.
func custom(o option, read func(*state, string) error) *option {
	o.read = read
	return &o
}

// constraint is an option that also gives every answer a grammar.
func constraint(o *option) *option {
	read := o.read
	o.read = func(s *state, value string) error {
		s.service.Generation.Constrained = value != ""
		if read == nil {
			return nil
		}
		return read(s, value)
	}
	return o
}

// layers is an option that takes a number of layers. Asking for "auto" is not a choice.
func layers(o option, at func(*state) *int) *option {
	o.format = func(s *state) string { return strconv.Itoa(*at(s)) }
	return custom(o, func(s *state, value string) error {
		if s.build.Has(GPULayerWords) {
			value = strings.NewReplacer("auto", "-1", "all", "-2").Replace(value)
		}
		n, err := parseInt(value)
		switch {
		case n == -1:
			n = s.build.defaultLayers()
			s.Typed &^= o.typed
		case n < 0 && s.build.Has(GPULayerWords):
			n = AllLayers
		}
		*at(s) = max(n, 0)
		return err
	})
}

// files is an option that adds files to a list, each perhaps with a scale.
func files(o option, at func(*state) *[]string) *option {
	return custom(o, func(s *state, value string) error {
		if !s.build.Has(CommaLists) { // a scale is a second word
			*at(s) = append(*at(s), value)
			return nil
		}
		for _, path := range splitCSV(value) {
			if strings.HasSuffix(o.names, "-scaled") {
				path, _, _ = strings.Cut(path, ":")
			}
			*at(s) = append(*at(s), path)
		}
		return nil
	})
}

// otherArity knows the flags that mean nothing to the warden, for when no server can be asked.
func otherArity(flag string) (int, bool) {
	arity, known := otherFlags()[flag]
	return arity, known
}
