// Package llamabin finds the llama-server on this machine, and runs it to ask what it can do.
package llamabin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"llama-warden/internal/diskcache"
	"llama-warden/llama"
)

// inspectTimeout allows for large libraries on a cold disk.
const inspectTimeout = 15 * time.Second

// selfDescription is what a binary says of itself. The cache holds it unread,
// so that a newer warden draws its own conclusions.
type selfDescription struct{ Help, Version string }

// Inspect learns what the server at path can do. It asks once and keeps the
// answer in cacheDir, which may be empty or read-only. A program that runs but
// gives no usable help is an Opaque build, not an error.
func Inspect(ctx context.Context, path string, env []string, cacheDir string) (llama.Build, error) {
	id, complete, err := fingerprint(path, env)
	if err != nil {
		return llama.Build{}, fmt.Errorf("find llama-server: %w", err)
	}
	said, cached := diskcache.Load[selfDescription](cacheDir, "build-"+id)
	b := llama.Identify(said.Help, said.Version)
	if !cached || b.Opaque() {
		if said, err = describe(ctx, path, env); err != nil {
			return llama.Build{}, err
		}
		b = llama.Identify(said.Help, said.Version)
		if !complete {
			id = diskcache.Key(id, said.Help, llama.VersionLine(said.Version))
		} else if !b.Opaque() && said.Version != "" {
			diskcache.Store(cacheDir, "build-"+id, said)
		}
	}
	b.Path, b.ID = path, id
	return b, nil
}

// Unchanged reports whether the binary and its libraries are known to be as they were when it was inspected.
func Unchanged(b llama.Build, env []string) bool {
	id, complete, err := fingerprint(b.Path, env)
	return err == nil && complete && id == b.ID
}

func describe(ctx context.Context, path string, env []string) (selfDescription, error) {
	limited, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	// With the cards hidden, neither a full one nor a slow driver is in the way.
	env = append(slices.Clone(env), "CUDA_VISIBLE_DEVICES=")

	usage, err := Ask(limited, path, env, "--help")
	if _, cannotStart := errors.AsType[*fs.PathError](err); cannotStart {
		return selfDescription{}, fmt.Errorf("run llama-server: %w", err)
	}
	if err != nil || llama.Identify(usage.Stdout, "").Opaque() {
		return selfDescription{}, ctx.Err()
	}
	version, _ := Ask(limited, path, env, "--version") // without it the landmarks decide
	return selfDescription{Help: usage.Stdout, Version: version.Stderr + version.Stdout}, ctx.Err()
}

// libraries are where a dynamically linked server keeps its flags and back ends.
var libraries = []string{
	"libllama", "libllama-common", "libllama-server-impl", "libggml-base",
	"libggml-cuda", "libggml-hip", "libggml-vulkan", "libggml-sycl", "libggml-rpc",
}

// fingerprint identifies a server by the sizes and dates of its files. It is
// not complete for a script that does not name the binary that it runs.
func fingerprint(path string, env []string) (id string, complete bool, err error) {
	program, err := filepath.Abs(path)
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return "", false, err
	}
	files := []string{program}
	words := scriptWords(program)
	complete = words == nil
	for _, word := range words {
		if !filepath.IsAbs(word) || !strings.Contains(filepath.Base(word), "llama") {
			continue
		}
		if target, err := filepath.EvalSymlinks(word); err == nil && isProgram(target) {
			files = append(files, target)
			complete = complete || scriptWords(target) == nil
		}
	}

	libraryPath, _ := llama.LookupEnv(env, "LD_LIBRARY_PATH")
	dirs := filepath.SplitList(libraryPath)
	for _, file := range files {
		dir := filepath.Dir(file)
		dirs = append(dirs, dir, dir+"/../lib", dir+"/../lib64")
	}
	for _, dir := range dirs {
		for _, library := range libraries {
			files = append(files, dir+"/"+library+".so", dir+"/"+library+".so.0")
		}
	}
	var marks []string
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			marks = append(marks, fmt.Sprint(file, " ", info.Size(), info.ModTime().UnixNano()))
		}
	}
	return diskcache.Key(marks...), complete, nil
}
