package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

const (
	flagPrefix = "--warden-"
	envPrefix  = "LLAMA_WARDEN_"
	// defaultSpare is what the server's own --fit leaves free on each card.
	defaultSpare = bytesize.GiB
)

// An entry is one value that the user gave, and where.
type entry struct{ name, value, origin string }

// Load reads the settings from a command line, an environment and the config file that those name.
// Flags beat the environment, which beats the file. Every other word ends up in Args, unchanged.
// The error matches llama.ErrInvalid unless the file could not be read.
func Load(args, env []string) (Settings, error) {
	s, err := load(args, env)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return s, err
	}
	return s, llama.Invalid(err)
}

func load(args, env []string) (Settings, error) {
	fromFlags, serverArgs, err := scanFlags(args)
	if err != nil {
		return Settings{}, err
	}
	fromEnv, ignored := scanEnv(env)
	given := slices.Concat(fromEnv, fromFlags)

	s := Settings{Ignored: ignored, Config: lastOf(given, "config").value}
	if s.Config != "" {
		if s.fromFile, s.Args, err = readFile(s.Config); err != nil {
			return Settings{}, err
		}
	}
	s.Args = append(s.Args, serverArgs...)
	if err := s.apply(slices.Concat(s.fromFile, given)); err != nil {
		return Settings{}, err
	}
	s.StateDir = cmp.Or(s.StateDir, defaultStateDir(env))
	return s, nil
}

// StateDir returns the state folder that a command line and environment name, and the words that are no setting.
// It leaves the config file alone, so that a broken edit cannot fail a health check.
func StateDir(args, env []string) (dir string, rest []string, err error) {
	fromFlags, rest, err := scanFlags(args)
	fromEnv, _ := scanEnv(env)
	return cmp.Or(lastOf(slices.Concat(fromEnv, fromFlags), "state-dir").value, defaultStateDir(env)), rest, err
}

func lastOf(entries []entry, name string) (last entry) {
	for _, e := range entries {
		if e.name == name {
			last = e
		}
	}
	return last
}

// apply gives each setting its last value among the entries, or its default. An empty value means the default.
func (s *Settings) apply(entries []entry) error {
	for _, d := range Definitions() {
		last := lastOf(entries, d.Name)
		if value := cmp.Or(last.value, d.Default); value != "" {
			if err := d.set(s, value); err != nil {
				return fmt.Errorf("%s: %w", last.origin, err)
			}
		}
	}
	if lastOf(entries, "margin").value == "" {
		s.Policy.Spare = defaultSpare
	}
	return nil
}

func scanFlags(args []string) (entries []entry, rest []string, err error) {
	server := llama.Assume(llama.Newest)
	for len(args) > 0 {
		flag, value, joined := strings.Cut(args[0], "=")
		name, ours := strings.CutPrefix(strings.ReplaceAll(flag, "_", "-"), flagPrefix)
		taken := 1
		switch {
		case !ours:
			// The value of a server's flag is never ours, whatever it looks like.
			values, _ := server.Arity(args[0])
			taken = min(1+values, len(args))
			rest = append(rest, args[:taken]...)
		case !isSetting(name):
			return nil, nil, unknown(flag, name)
		case joined:
			entries = append(entries, entry{name, value, flag})
		case len(args) == 1:
			return nil, nil, errors.New(flag + " needs a value")
		default:
			entries, taken = append(entries, entry{name, args[1], flag}), 2
		}
		args = args[taken:]
	}
	return entries, rest, nil
}

// scanEnv tolerates variables that are no setting, because Kubernetes makes some from a service named llama-warden.
func scanEnv(env []string) (entries []entry, ignored []string) {
	for _, pair := range env {
		variable, value, _ := strings.Cut(pair, "=")
		suffix, ours := strings.CutPrefix(variable, envPrefix)
		name := strings.ReplaceAll(strings.ToLower(suffix), "_", "-")
		switch {
		case !ours || value == "":
		case isSetting(name):
			entries = append(entries, entry{name, value, variable})
		case !strings.Contains(variable, "_PORT") && !strings.Contains(variable, "_SERVICE_"):
			ignored = append(ignored, unknown(variable, name).Error())
		}
	}
	return entries, ignored
}

func isSetting(name string) bool {
	return slices.ContainsFunc(Definitions(), func(d Definition) bool { return d.Name == name })
}

func unknown(origin, name string) error {
	name = name[:min(len(name), 64)]
	nearest := slices.MinFunc(append(Definitions(), Definition{Name: argsKey}), func(a, b Definition) int {
		return cmp.Compare(levenshtein.ComputeDistance(name, a.Name), levenshtein.ComputeDistance(name, b.Name))
	})
	return fmt.Errorf("%s: unknown setting %q; did you mean %q?", origin, name, nearest.Name)
}

// defaultStateDir is empty when the environment names no place, and then nothing is remembered.
func defaultStateDir(env []string) string {
	get := func(name string) string {
		value, _ := llama.LookupEnv(env, name)
		return value
	}
	unit, _, _ := strings.Cut(get("STATE_DIRECTORY"), ":")
	switch xdg, home := get("XDG_STATE_HOME"), get("HOME"); {
	case unit != "":
		return unit
	case filepath.IsAbs(xdg):
		return filepath.Join(xdg, "llama-warden")
	case filepath.IsAbs(home):
		return filepath.Join(home, ".local", "state", "llama-warden")
	}
	return ""
}

// Edited names the first place in the config file that differs from what it was in before, such as
// "warden.yaml line 3". It is empty if no value in the file has changed.
func (s Settings) Edited(before Settings) string {
	for _, e := range s.fromFile {
		if !slices.ContainsFunc(before.fromFile, func(old entry) bool { return old.name == e.name && old.value == e.value }) {
			return e.origin
		}
	}
	if len(s.fromFile) != len(before.fromFile) || !slices.Equal(s.Args, before.Args) {
		return s.Config
	}
	return ""
}
