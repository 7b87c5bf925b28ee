package llama

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"llama-warden/llama/bytesize"
)

// Models is how a router treats its models.
type Models struct {
	Max      int // loaded at once; no limit unless positive
	Autoload bool
	Presets  string // the path of their file
}

const (
	presetsFlag = "--models-preset"
	keysSuffix  = ".keys"
	usualModels = 4

	// deferred goes before each value of load-on-startup in a private router's presets. The router then takes it for
	// false, and still says which models have it.
	deferred = "deferred:"
)

var startupKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)(?:^|\r)(?:load-on-startup|__PRESET_LOAD_ON_STARTUP)[ \t]*=[ \t]*`)
})

func withDeferredLoads(presets []byte) []byte {
	return startupKey().ReplaceAll(bytes.TrimPrefix(presets, []byte("\ufeff")), []byte("${0}"+deferred))
}

// ReadPreset takes a model's preset as a private router lists it, and returns it as the user wrote it.
func ReadPreset(listed string) (preset string, loadOnStartup bool) {
	const key = "\nload-on-startup = "
	before, after, found := strings.Cut(listed, key+deferred)
	if !found {
		return listed, false
	}
	value, _, _ := strings.Cut(after, "\n")
	return before + key + after, isTruthy(value)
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
