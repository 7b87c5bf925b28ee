package llama

import (
	"slices"
	"strings"
)

const keyFileFlag = "--api-key-file"

func readAPIKeys(s *state, value string) error {
	if !s.build.documents("--api-key", "comma-separated") {
		s.service.APIKeys = append(s.service.APIKeys, value)
		return nil
	}
	for _, key := range splitCSV(value) {
		if key != "" {
			s.service.APIKeys = append(s.service.APIKeys, key)
		}
	}
	return nil
}

// keysIn reads a key file as people save it. The server would keep a byte order mark and carriage returns.
func (b Build) keysIn(content []byte) (keys []string) {
	for line := range strings.SplitSeq(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		if key := strings.TrimSpace(line); key != "" && (key[0] != '#' || !b.documents(keyFileFlag, "comments")) {
			keys = append(keys, key)
		}
	}
	return keys
}

// handOverKeys puts the keys that came from any file, config.ini included, in one that only the warden writes.
func (e *editor) handOverKeys(keys []string, path string) []File {
	direct, err := e.build.interpret(nil, e.env, e.tokens)
	if err != nil {
		return nil
	}
	fromFiles := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(direct.service.APIKeys, key) })
	namesFile := slices.ContainsFunc(direct.mentions, func(m fileMention) bool { return m.option.name() == keyFileFlag })
	if len(fromFiles) == 0 && !namesFile {
		return nil
	}
	e.set(keyFileFlag, path)
	return []File{{path, []byte(strings.Join(fromFiles, "\n"))}}
}
