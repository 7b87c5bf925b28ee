package llama

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama/bytesize"
)

// Models is how a router treats its models.
type Models struct {
	Max      int // loaded at once; no limit unless positive
	Autoload bool
	Presets  string // the path of their file

	startup map[string]bool // load-on-startup, by section in lower case
}

// LoadOnStartup reports whether the presets ask for that of a model.
func (m Models) LoadOnStartup(name string) bool {
	if wanted, said := m.startup[strings.ToLower(name)]; said {
		return wanted
	}
	return m.startup["*"]
}

const (
	presetsFlag = "--models-preset"
	keysSuffix  = ".keys"
	usualModels = 4
)

// cutStartup takes load-on-startup out of presets, so that a private router loads nothing. Some builds obey the key
// whatever its value.
func cutStartup(presets []byte) (rest []byte, startup map[string]bool) {
	section := "default"
	startup = map[string]bool{}
	for line := range bytes.Lines(bytes.TrimPrefix(presets, []byte("\ufeff"))) {
		if header, opens := bytes.CutPrefix(line, []byte("[")); opens {
			name, _, _ := strings.Cut(string(header), "]")
			section = strings.ToLower(strings.TrimSpace(name))
		}
		key, value, _ := strings.Cut(string(line), "=")
		if key = strings.TrimSpace(key); key == "load-on-startup" || key == "__PRESET_LOAD_ON_STARTUP" {
			value, _, _ = strings.Cut(strings.ReplaceAll(value, ";", "#"), "#")
			startup[section], line = isTruthy(strings.TrimSpace(value)), []byte("\n")
		}
		rest = append(rest, line...)
	}
	return rest, startup
}

// PresetsEdited reports whether a router's presets are no longer as the launch read them.
func (l Launch) PresetsEdited() bool {
	path := l.Service.Models.Presets
	if path == "" || l.files[path].pipe {
		return false
	}
	now, err := readSmallFile(path)
	return err == nil && !bytes.Equal(now, l.files[path].content)
}

// Member returns the launch of one of a router's models, from the command that the private router lists for it.
//
// It has none of the router's keys, which the warden checks. Unless its prompt cache is given a size, the caches of
// all that may be loaded share half of the host's RAM, since each would otherwise count for the whole default.
func (l Launch) Member(command []string, ram bytesize.Bytes) (Launch, error) {
	if len(command) == 0 {
		return Launch{}, Invalid(errors.New("the router lists no command for it"))
	}
	e := l.editor()
	e.tokens = nil
	e.remove("--api-key", keyFileFlag, presetsFlag, "--models-max", "--models-autoload")
	e.tokens = slices.DeleteFunc(l.Build.tokenize(command[1:]), func(t token) bool {
		return t.flag == keyFileFlag && strings.HasSuffix(t.words[len(t.words)-1], ".sock"+keysSuffix)
	})
	e.remove("--host", "--port")

	models := l.Service.Models.Max
	if models <= 0 {
		models = usualModels
	}
	share := ram / 2 / bytesize.Bytes(models)
	if s := e.state(); s != nil && !s.Typed.Has(CacheRAM) && share >= bytesize.MiB && share < s.CacheRAM {
		e.env = withVariable(e.env, "LLAMA_ARG_CACHE_RAM", strconv.FormatInt(int64(share/bytesize.MiB), 10))
	}
	member, err := Parse(l.Build, join(e.tokens), e.env)
	if err == nil && member.Service.Router {
		err = Invalid(errors.New("its preset names no model"))
	}
	return member, err
}
