package llama

import (
	"slices"
	"strings"
)

// editor changes a launch's arguments and environment, and disturbs nothing else.
type editor struct {
	build  Build
	config []setting
	tokens []token
	env    []string
}

func (l Launch) editor() *editor {
	return &editor{build: l.Build, config: l.config, tokens: l.Build.tokenize(l.Args), env: l.Env}
}

// state is what the edited launch means so far. It is nil if the server would refuse it.
func (e *editor) state() *state {
	s, _ := e.build.interpret(e.config, e.env, e.tokens)
	return s
}

func (e *editor) token(words ...string) token {
	return token{words: words, flag: words[0], option: e.build.option(words[0])}
}

func (e *editor) lastIndex(o *option) int {
	for i, t := range slices.Backward(e.tokens) {
		if t.option == o {
			return i
		}
	}
	return -1
}

// remove takes options out of both the arguments and the environment.
func (e *editor) remove(flags ...string) {
	for _, flag := range flags {
		o := optionNamed(flag)
		e.tokens = slices.DeleteFunc(e.tokens, func(t token) bool { return t.option == o })
		for _, entry := range e.build.entries(o) {
			e.env = withoutVariable(e.env, entry.env)
			if entry.twoWay() {
				e.env = withoutVariable(e.env, entry.negatedEnv())
			}
		}
	}
}

// set leaves one mention of an option, in the arguments. It takes the place
// and the spelling of the user's last, unless a later preset would undo it.
// A value that the build has no flag for is left to the default.
func (e *editor) set(flag, value string) {
	o := optionNamed(flag)
	words := e.build.spell(o, value)
	var following []token
	if last := e.lastIndex(o); last >= 0 {
		if len(words) == 2 {
			words[0] = e.tokens[last].words[0]
		}
		following = e.tokens[last+1:]
	}
	if slices.ContainsFunc(following, func(t token) bool { return presets[t.flag] != "" }) {
		following = nil
	}
	fromEnd := len(following)
	e.remove(flag)
	if words != nil {
		e.tokens = slices.Insert(e.tokens, len(e.tokens)-fromEnd, e.build.tokenize(words)...)
	}
}

// clear undoes an option that takes text, even one from a preset or config.ini.
func (e *editor) clear(flag string, at func(*state) string) {
	e.remove(flag)
	if s := e.state(); s != nil && at(s) != "" {
		e.set(flag, "")
	}
}

// spell returns the words that give an option a value in this build, if there are any.
func (b Build) spell(o *option, value string) []string {
	for name := range strings.FieldsSeq(o.names) {
		arity, _ := b.Arity(name)
		switch {
		case !b.Accepts(name):
		case arity > 0:
			return []string{name, value}
		case negates(name) != isTruthy(value):
			return []string{name}
		}
	}
	return nil
}
