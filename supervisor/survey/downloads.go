package survey

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"

	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// downloads finds files where a build keeps what it fetches for -hf, -mu and -dr.
type downloads struct {
	build llama.Build
	env   []string
	// elsewhere, if set, locates a model that is not on disk yet.
	elsewhere func(llama.Source) (location, bool)
}

func (d downloads) locate(source llama.Source) location {
	found := d.onDisk(source)
	if found.fetched && d.elsewhere != nil {
		if _, err := gguf.Read(found.path); errors.Is(err, fs.ErrNotExist) {
			if remote, known := d.elsewhere(source); known {
				return remote
			}
		}
	}
	return found
}

func (d downloads) onDisk(source llama.Source) location {
	switch {
	case source.DockerRepo != "":
		repo, tag, _ := strings.Cut(source.DockerRepo, ":")
		if !strings.Contains(repo, "/") {
			repo = "ai/" + repo
		}
		return location{path: d.flatFile(repo + "_" + cmp.Or(tag, "latest") + ".gguf"), fetched: true}
	case source.HFRepo != "":
		found := location{fetched: true}
		if d.build.Has(llama.HubCache) || !d.build.Knows(llama.HubCache) {
			found = d.inHub(source)
		}
		if found.path == "" && (!d.build.Has(llama.HubCache) || !d.build.Knows(llama.HubCache)) {
			found = d.inFlatCache(source)
		}
		return found
	case source.URL != "":
		address, _, _ := strings.Cut(source.URL, "#")
		address, _, _ = strings.Cut(address, "?")
		return location{path: cmp.Or(source.Path, d.flatFile(address[strings.LastIndex(address, "/")+1:])), fetched: true}
	}
	return location{path: source.Path}
}

// locateDraft also finds the small head that a repository ships for a type of drafting.
func (d downloads) locateDraft(draft llama.Draft, model location) (found location, wanted bool) {
	found = model
	if !draft.Model.IsZero() {
		found = d.locate(draft.Model)
	}
	for _, name := range draft.Types {
		if kind, isDraft := strings.CutPrefix(name, "draft-"); isDraft && draft.Model.Path == "" {
			if head := found.snapshot.sibling(found.path, kind+"-"); head != "" {
				return found.beside(head), true
			}
		}
	}
	return found, !draft.Model.IsZero()
}

// inFlatCache follows the older layout, in which a saved manifest says what a tag stands for.
func (d downloads) inFlatCache(source llama.Source) location {
	found := location{path: source.Path, fetched: true}
	switch {
	case source.Path != "": // the download goes there
	case source.HFFile != "":
		found.path = d.flatFile(source.HFRepo + "_" + source.HFFile)
	default:
		repo, tag, _ := strings.Cut(source.HFRepo, ":")
		manifest, _ := os.ReadFile(d.flatFile("manifest=" + strings.ReplaceAll(repo, "/", "=") + "=" + cmp.Or(tag, "latest") + ".json"))
		named := func(key string) string {
			if name := gjson.GetBytes(manifest, key+".rfilename").String(); name != "" {
				return d.flatFile(repo + "_" + name)
			}
			return ""
		}
		found.path, found.projector = named("ggufFile"), named("mmprojFile")
	}
	return found
}

func (d downloads) flatFile(name string) string {
	dir := cmp.Or(d.under("LLAMA_CACHE", ""), filepath.Join(d.cacheHome(), "llama.cpp"))
	return filepath.Join(dir, strings.NewReplacer("/", "_", `\`, "_").Replace(name))
}

func (d downloads) hubDir() string {
	return cmp.Or(d.under("LLAMA_CACHE", ""), d.under("HF_HUB_CACHE", ""), d.under("HUGGINGFACE_HUB_CACHE", ""),
		d.under("HF_HOME", "hub"), filepath.Join(d.cacheHome(), "huggingface/hub"))
}

func (d downloads) cacheHome() string {
	dir := cmp.Or(d.under("XDG_CACHE_HOME", ""), d.under("HOME", ".cache"))
	if dir == "" {
		if account, err := user.Current(); err == nil {
			return filepath.Join(account.HomeDir, ".cache")
		}
	}
	return dir
}

// under returns a path below the folder that a variable names, or "" if it is unset.
func (d downloads) under(variable, path string) string {
	if dir, _ := llama.LookupEnv(d.env, variable); dir != "" {
		return filepath.Join(dir, path)
	}
	return ""
}
