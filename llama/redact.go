package llama

import (
	"net/url"
	"slices"
	"strings"
)

const redacted = "REDACTED"

// RedactedArgs returns the arguments without keys, tokens or the credentials in URLs.
func (l Launch) RedactedArgs() []string {
	args := make([]string, 0, len(l.Args))
	secret := false // it lasts over stray words, as in a mistaken "--api-key one two"
	for _, t := range l.Build.tokenize(l.Args) {
		values := t.words
		if t.flag != "" {
			name, separator, value := splitJoined(t.words[0])
			secret = l.Build.isSecret(normalize(name))
			if separator != "" {
				name += separator + redact(value, secret)
			}
			args, values = append(args, name), values[1:]
		}
		for _, value := range values {
			args = append(args, redact(value, secret))
		}
	}
	return args
}

// Redactor hides in the server's output what RedactedArgs hides: the server repeats a word that it rejects.
func (l Launch) Redactor() *strings.Replacer {
	const distinctive = 8 // a shorter word may be part of any line
	var pairs []string
	for i, shown := range l.RedactedArgs() {
		if word := l.Args[i]; word != shown {
			pairs = append(pairs, "argument: "+normalize(word), "argument: "+shown)
			if len(word) >= distinctive && !strings.HasPrefix(word, "/") {
				pairs = append(pairs, word, shown)
			}
		}
	}
	return strings.NewReplacer(pairs...)
}

// splitJoined cuts a flag from a value in the same word. The server refuses that, but people type it.
func splitJoined(word string) (flag, separator, value string) {
	at := strings.IndexAny(word, "=: \t")
	if at < 0 {
		return word, "", ""
	}
	return word[:at], word[at : at+1], word[at+1:]
}

// isSecret goes by the name for a flag that the warden does not follow. One that the build does not have
// may be a misspelling of any other.
func (b Build) isSecret(flag string) bool {
	if o := b.option(flag); o != nil {
		return o.secret
	}
	if _, harmless := otherArity(flag); harmless {
		return false
	}
	return !b.Accepts(flag) || slices.ContainsFunc(strings.Split(flag, "-"), func(word string) bool {
		return slices.Contains([]string{"key", "keys", "token", "secret", "password", "code", "auth", "credentials"}, word)
	})
}

func redact(value string, secret bool) string {
	if secret {
		return redacted
	}
	if scheme, _, found := strings.Cut(value, "://"); found && !strings.ContainsAny(scheme, "/ {\"") {
		return redactURL(value)
	}
	return value
}

func redactURL(address string) string {
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return redacted
	case u.User == nil && u.RawQuery == "":
		return address
	}
	if u.User != nil {
		u.User = url.User(redacted)
	}
	if u.RawQuery != "" {
		u.RawQuery = redacted
	}
	return u.String()
}
