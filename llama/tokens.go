package llama

import (
	"slices"
	"strings"
)

// token is a flag with its values, or a stray word.
type token struct {
	words  []string // exactly as typed
	flag   string   // as the server spells it; empty for a stray word
	option *option  // nil if the warden does not follow this flag
	short  bool     // the arguments ended before its values did
}

// tokenize groups arguments as the server will. Joining the tokens gives them back.
func (b Build) tokenize(args []string) []token {
	tokens := make([]token, 0, len(args))
	for len(args) > 0 {
		var t token
		length := 1
		if looksLikeFlag(args[0]) {
			t.flag = normalize(args[0])
			t.option = b.option(t.flag)
			length += b.valuesAfter(t.flag, args[1:])
		}
		t.short = length > len(args)
		length = min(length, len(args))
		t.words, args = args[:length:length], args[length:]
		tokens = append(tokens, t)
	}
	return tokens
}

// valuesAfter counts the words that belong to a flag. The server takes no
// positional argument, so a flag never heard of owns those up to the next flag.
func (b Build) valuesAfter(flag string, rest []string) int {
	arity, known := b.Arity(flag)
	mayBeBare := b.Opaque() && (flag == "-fa" || flag == "--flash-attn" || flag == "--log-colors")
	if known && !mayBeBare {
		return arity
	}
	if next := slices.IndexFunc(rest, looksLikeFlag); next >= 0 {
		return next
	}
	return len(rest)
}

func looksLikeFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && !strings.ContainsAny(word[1:2], ".0123456789")
}

func (t token) setting() setting {
	value := formatBool(!negates(t.flag))
	if len(t.words) > 1 {
		value = t.words[1]
	}
	return setting{option: t.option, value: value, origin: t.flag}
}

func join(tokens []token) []string {
	var args []string
	for _, t := range tokens {
		args = append(args, t.words...)
	}
	return args
}

var exitFlags = []string{
	"-h", "--help", "--usage", "--version", "--license", "--list-devices", "-cl", "--cache-list", "--completion-bash",
}

// ExitsAtOnce reports whether the arguments ask the server only to print something.
func ExitsAtOnce(args []string) bool {
	return slices.ContainsFunc(Identify("", "").tokenize(args), func(t token) bool {
		return slices.Contains(exitFlags, t.flag)
	})
}
