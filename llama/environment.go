package llama

import (
	"fmt"
	"slices"
	"strings"
)

// The variables through which ggml's CUDA back end is set up. Any value counts, even 0.
const (
	disableGraphsVariable = "GGML_CUDA_DISABLE_GRAPHS"
	unifiedMemoryVariable = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"
)

const argumentPrefix, negatedPrefix = "LLAMA_ARG_", "LLAMA_ARG_NO_"

// LookupEnv returns the value that a child started with env would see.
func LookupEnv(env []string, name string) (string, bool) {
	for _, variable := range slices.Backward(env) {
		if len(variable) > len(name) && variable[len(name)] == '=' && variable[:len(name)] == name {
			return variable[len(name)+1:], true
		}
	}
	return "", false
}

func withoutVariable(env []string, name string) []string {
	if _, found := LookupEnv(env, name); !found {
		return env
	}
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
}

func withVariable(env []string, name, value string) []string {
	return append(slices.Clip(withoutVariable(env, name)), name+"="+value)
}

// entries returns how this build declares an option. Old builds declare a
// flag and its negation apart, each with a variable of its own.
func (b Build) entries(o *option) []*helpEntry {
	if b.help == nil {
		if !b.Has(o.since) {
			return nil
		}
		arity, _ := b.Arity(o.name())
		return []*helpEntry{{names: strings.Fields(o.names), arity: arity, env: o.env}}
	}
	var entries []*helpEntry
	for name := range strings.FieldsSeq(o.names) {
		if entry := b.help[name]; entry != nil && !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// twoWay reports whether the entry holds both a flag and its negation.
func (e *helpEntry) twoWay() bool {
	return e.arity == 0 && !negates(e.names[0]) && slices.ContainsFunc(e.names, negates)
}

// negatedEnv is the variable whose mere presence turns a two-way flag off.
func (e *helpEntry) negatedEnv() string {
	return strings.Replace(e.env, argumentPrefix, negatedPrefix, 1)
}

// envSettings returns what the server takes from its environment.
func (b Build) envSettings(env []string) ([]setting, error) {
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return !strings.HasPrefix(variable, "LLAMA_") && !strings.HasPrefix(variable, "HF_TOKEN=")
	})
	if len(env) == 0 {
		return nil, nil
	}
	named := map[string]bool{}
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		named[name], named[strings.Replace(name, negatedPrefix, argumentPrefix, 1)] = true, true
	}
	var settings []setting
	for _, o := range slices.Concat(options, b.unknown) {
		if b.help == nil && !named[o.env] {
			continue
		}
		for _, entry := range b.entries(o) {
			if !named[entry.env] {
				continue
			}
			value, found := LookupEnv(env, entry.env)
			if _, negated := LookupEnv(env, entry.negatedEnv()); negated && entry.twoWay() {
				value, found = "off", true
			}
			switch {
			case !found:
				continue
			case entry.twoWay():
				if _, err := parseBool(value); err != nil && !b.Opaque() {
					return nil, fmt.Errorf("%s: %w", entry.env, err)
				}
			case entry.arity == 0:
				if value != "1" && value != "true" && (!isTruthy(value) || !b.Has(NegatedVariables)) {
					continue
				}
				value = formatBool(!negates(entry.names[0]))
			}
			settings = append(settings, setting{option: o, value: value, origin: entry.env})
		}
	}
	return settings, nil
}
