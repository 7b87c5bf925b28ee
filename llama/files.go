package llama

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
)

// A configuredFile is a small file that belongs to the user's configuration, such as keys or a template.
// It is read once, so that what happens to it later cannot change what a restarted server does.
type configuredFile struct {
	content []byte
	pipe    bool // it cannot be read again
}

// configuredFiles holds them by the path that the user gave.
type configuredFiles map[string]configuredFile

// A fileMention is an option's naming of a configured file.
type fileMention struct {
	option *option
	path   string
}

// configured is an option that names a configured file.
func configured(o option) *option {
	o.read = func(s *state, path string) error {
		s.mentions = append(s.mentions, fileMention{&o, path})
		return nil
	}
	return &o
}

// gather returns the mentioned files, reading those that known lacks.
func (known configuredFiles) gather(mentions []fileMention) (configuredFiles, error) {
	found := configuredFiles{}
	for _, m := range mentions {
		if _, repeated := found[m.path]; repeated {
			continue
		}
		file, ok := known[m.path]
		if !ok {
			info, err := os.Stat(m.path)
			file.pipe = err == nil && !info.Mode().IsRegular()
			if file.content, err = readSmallFile(m.path); err != nil {
				return nil, fmt.Errorf("%s: %w", m.option.name(), err)
			}
		}
		found[m.path] = file
	}
	return found, nil
}

func (known configuredFiles) pipes() configuredFiles {
	pipes := maps.Clone(known)
	maps.DeleteFunc(pipes, func(_ string, file configuredFile) bool { return !file.pipe })
	return pipes
}

func (known configuredFiles) equal(other configuredFiles) bool {
	return maps.EqualFunc(known, other, func(a, b configuredFile) bool { return bytes.Equal(a.content, b.content) })
}

// redirect makes an option name another file in the place of path, wherever the user named it.
func (e *editor) redirect(o *option, path, to string) {
	for i, t := range e.tokens {
		if t.option == o && slices.Equal(t.words[1:], []string{path}) {
			e.tokens[i].words = []string{t.words[0], to}
		}
	}
	for _, entry := range e.build.entries(o) {
		if value, found := LookupEnv(e.env, entry.env); found && value == path {
			e.env = withVariable(e.env, entry.env, to)
		}
	}
}

// maxSmallFile has room for a quarter of a million keys.
const maxSmallFile = 16 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSmallFile+1))
	if len(data) > maxSmallFile {
		return nil, Invalid(fmt.Errorf("%s is larger than %d MiB", path, maxSmallFile>>20))
	}
	return data, err
}
