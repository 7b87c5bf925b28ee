package llama

import (
	"regexp"
	"strings"
	"sync"
)

// help is a build's --help, by each name of each flag.
type help map[string]*helpEntry

type helpEntry struct {
	names []string
	arity int
	env   string
	text  string // the value's hint and the description, unwrapped
}

// fewestFlags is well below any real build. A wrapper's short help would date it as ancient.
const fewestFlags = 80

// parseHelp reads the layout of common_arg::to_string. It returns nil for any other text.
func parseHelp(text string) help {
	h := help{}
	for block := range strings.SplitSeq(strings.ReplaceAll(text, "\r\n", "\n"), "\n-") {
		entry := parseHelpEntry("-" + block)
		for _, name := range entry.names {
			h[name] = entry
		}
	}
	if len(h) < fewestFlags || h["--model"] == nil {
		return nil
	}
	return h
}

// parseHelpEntry reads "-c,    --ctx-size N     description", with its continuation lines.
func parseHelpEntry(block string) *helpEntry {
	entry := &helpEntry{}
	head, _, _ := strings.Cut(block, "\n")
	rest := head
	for strings.HasPrefix(rest, "-") && !strings.HasPrefix(rest, "---") {
		word, after, _ := strings.Cut(rest, " ")
		name, more := strings.CutSuffix(word, ",")
		entry.names = append(entry.names, name)
		if rest = after; !more {
			break
		}
		rest = strings.TrimLeft(rest, " ")
	}
	if !strings.HasPrefix(rest, " ") { // padding at once means that there is no hint
		hint, _, _ := strings.Cut(rest, "  ")
		entry.arity = countValues(hint)
	}
	entry.text = unwrap(block[len(head)-len(rest):])
	if _, after, found := strings.Cut(entry.text, "(env: "); found {
		entry.env, _, _ = strings.Cut(after, ")")
	}
	return entry
}

// countValues tells "FNAME SCALE" from "<tensor name pattern>=<buffer type>".
func countValues(hint string) int {
	switch words := strings.Fields(hint); {
	case len(words) == 0:
		return 0
	case len(words) == 2 && !strings.ContainsAny(hint, "<[{(|,"):
		return 2
	}
	return 1
}

func unwrap(text string) string {
	var joined strings.Builder
	for line := range strings.Lines(text) {
		joined.WriteString(strings.TrimSpace(line))
		joined.WriteByte(' ')
	}
	return joined.String()
}

func (h help) mentions(flag, phrase string) bool {
	return h[flag] != nil && strings.Contains(h[flag].text, phrase)
}

func (h help) defaultNumber(flag string, otherwise int) int {
	if entry := h[flag]; entry != nil {
		_, after, _ := strings.Cut(entry.text, "(default: ")
		if n, err := parseInt(after); err == nil {
			return n
		}
	}
	return otherwise
}

// choiceList matches the ways in which the help lists a flag's values: "{a,b}", "[a|b]", "allowed values: a, b" and "- a:".
var choiceList = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\s*[\[{]?([\w-]+(?:[,|][\w-]+)+)|allowed values: (\w+(?:, \w+)+)| - ([\w+]+):`)
})

func (e *helpEntry) choices() (words []string) {
	for _, match := range choiceList().FindAllStringSubmatch(e.text, -1) {
		words = append(words, strings.FieldsFunc(strings.Join(match[1:], ","), func(r rune) bool { return strings.ContainsRune(" ,|", r) })...)
	}
	return words
}

// versionLine matches "version: 7880 (hash)" and "version: 1.2 (build 10470, commit hash)".
var versionLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^version: (?:\S+ \(build )?(\d{1,9})\b`)
})

// VersionLine returns the part of the output of --version that names the build.
func VersionLine(output string) string { return versionLine().FindString(output) }
