package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"llama-warden/llama"
)

const (
	// argsKey is the config file's key for the server's flags.
	argsKey = "args"
	// maxFile is a thousand times a usual config file.
	maxFile = 1 << 20
)

// readFile returns the file's values, and the server's flags among them.
func readFile(path string) (entries []entry, args []string, err error) {
	root, err := parseFile(path)
	if err != nil || root == nil {
		return nil, nil, err
	}
	at := func(n *yaml.Node) string { return fmt.Sprintf("%s line %d", path, n.Line) }
	if root.Kind != yaml.MappingNode {
		return nil, nil, fmt.Errorf("%s: expected settings, such as `mode: fit`", at(root))
	}
	var seen []string
	for pair := range slices.Chunk(root.Content, 2) {
		key, value := pair[0], pair[1]
		name := strings.ReplaceAll(key.Value, "_", "-")
		words, err := wordsOf(name, value)
		switch {
		case name != argsKey && !isSetting(name):
			return nil, nil, unknown(at(key), name)
		case slices.Contains(seen, name):
			return nil, nil, fmt.Errorf("%s: %s is set twice", at(key), name)
		case err != nil:
			return nil, nil, fmt.Errorf("%s: %w", at(value), err)
		}
		seen = append(seen, name)
		if name != argsKey {
			entries = append(entries, entry{name, join(value, words), at(key) + ": " + name})
			continue
		}
		for _, item := range words {
			for _, word := range splitItem(item.Value, args) {
				// A word is known by the one before it, so that an edited value points at its own line.
				entries = append(entries, entry{argsKey, strings.Join(args[max(len(args)-1, 0):], "") + " " + word, at(item)})
				args = append(args, word)
			}
		}
	}
	return entries, args, nil
}

// splitItem reads "-c 8192" as two words, unless it is itself the value of the flag before it.
func splitItem(item string, before []string) []string {
	server := llama.Assume(llama.Newest)
	takesValue := func(flag string) bool {
		values, _ := server.Arity(flag)
		return values > 0
	}
	flag, value, spaced := strings.Cut(item, " ")
	if !spaced || !takesValue(flag) || len(before) > 0 && takesValue(before[len(before)-1]) {
		return []string{item}
	}
	return []string{flag, strings.TrimSpace(value)}
}

// parseFile returns the file's top node, which is nil if it holds only comments.
func parseFile(path string) (*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("config: %w", err)
	case len(text) > maxFile:
		return nil, fmt.Errorf("%s: a config file may have at most 1 MiB", path)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("%s line %d: a config file holds one YAML document; remove the ---", path, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// wordsOf returns the scalars of a value, if it has the shape that its key needs.
func wordsOf(name string, value *yaml.Node) ([]*yaml.Node, error) {
	isList := value.Kind == yaml.SequenceNode
	switch {
	case name == "config":
		return nil, errors.New("a config file cannot name another")
	case value.ShortTag() == "!!null":
		return nil, nil
	case name == argsKey && !isList:
		return nil, errors.New("args must be a list of words, such as [-m, model.gguf, -c, 8192]")
	case value.Kind == yaml.ScalarNode:
		return []*yaml.Node{value}, nil
	case !isList || name != argsKey && name != "allow":
		return nil, errors.New(name + " takes a single value")
	}
	for _, word := range value.Content {
		if word.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("%s holds something other than a word on line %d; put it in quotes", name, word.Line)
		}
	}
	return value.Content, nil
}

// join writes a value as it would be typed after its flag.
func join(value *yaml.Node, words []*yaml.Node) string {
	if value.Kind == yaml.SequenceNode && len(words) == 0 {
		return "none"
	}
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = word.Value
	}
	return strings.Join(texts, ",")
}
