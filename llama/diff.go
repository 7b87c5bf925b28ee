package llama

import (
	"slices"
	"strings"
)

// Diff tells people how With(s) differs from l: any new variables, then the
// flags that it adds or changes, then "without" and those that it drops.
func (l Launch) Diff(s Spec) []string {
	next := l.With(s)
	diff := addedTo(l, next)
	if dropped := droppedFrom(l, next); dropped != nil {
		diff = slices.Concat(diff, []string{"without"}, dropped)
	}
	return diff
}

func addedTo(old, next Launch) []string {
	var added []string
	for _, variable := range next.Env {
		if !slices.Contains(old.Env, variable) {
			added = append(added, variable)
		}
	}
	before := old.Build.tokenize(old.Args)
	for _, t := range next.Build.tokenize(next.Args) {
		if t.option != nil && !slices.ContainsFunc(before, func(b token) bool { return slices.Equal(b.words, t.words) }) {
			added = append(added, t.words...)
		}
	}
	return added
}

// droppedFrom leaves out a flag or variable that a new flag replaces.
func droppedFrom(old, next Launch) []string {
	flags, replaced := map[string]bool{}, map[*option]bool{}
	for _, t := range next.Build.tokenize(next.Args) {
		flags[t.flag], replaced[t.option] = true, t.option != nil
	}
	var dropped []string
	for _, t := range old.Build.tokenize(old.Args) {
		if t.flag != "" && !flags[t.flag] && !replaced[t.option] {
			dropped = append(dropped, t.words[0])
		}
	}
	for _, variable := range old.Env {
		name, _, _ := strings.Cut(variable, "=")
		if !slices.Contains(next.Env, variable) && !replaced[old.Build.optionOfVariable(name)] {
			dropped = append(dropped, name)
		}
	}
	return dropped
}
