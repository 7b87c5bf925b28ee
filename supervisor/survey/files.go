// Package survey gathers what a plan is made from: the headers of a launch's
// files, and the devices and RAM that the server would find.
package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// ErrNotDownloaded means that the server has yet to fetch one of its files.
var ErrNotDownloaded = errors.New("not downloaded yet")

// ErrBeingWritten means that a model is damaged only because it is still being copied.
var ErrBeingWritten = errors.New("still being written")

// Files reads the header of every file that a launch loads, looking in
// llama.cpp's caches for those that it downloads. Errors from package gguf pass through.
// It returns a known header in place of reading one again that has not changed.
func Files(l llama.Launch, known ...*gguf.File) (estimator.Files, error) {
	return downloads{build: l.Build, env: l.Env}.files(l.Spec, known)
}

func (d downloads) files(spec llama.Spec, known []*gguf.File) (files estimator.Files, err error) {
	if len(spec.Shards) > 0 {
		return estimator.Files{}, errors.New("the shards that --shard names are not read")
	}
	model := d.locate(spec.Model)
	if files.Model, err = model.read("model", known); err != nil {
		return estimator.Files{}, err
	}

	projector := d.locate(spec.Projector)
	if spec.Projector.IsZero() {
		projector = model.beside(model.projector)
	}
	if !spec.Projector.IsZero() || spec.ProjectorAuto && model.projector != "" {
		if files.Projector, err = projector.read("projector", known); err != nil {
			return estimator.Files{}, err
		}
	}

	if draft, wanted := d.locateDraft(spec.Draft, model); wanted {
		if files.Draft, err = draft.read("draft model", known); err != nil {
			return estimator.Files{}, err
		}
	}
	for _, path := range spec.Adapters {
		adapter, err := location{path: path}.read("LoRA adapter", known)
		if err != nil {
			return estimator.Files{}, err
		}
		files.Adapters = append(files.Adapters, adapter)
	}
	for _, path := range spec.ControlVectors {
		if _, err := os.Stat(path); err != nil {
			return estimator.Files{}, fmt.Errorf("control vector: %w", err)
		}
	}
	return files, nil
}

// location is where a model is, or will be.
type location struct {
	path      string // empty if that is unknown until it is downloaded
	fetched   bool   // the server downloads it if it is missing
	projector string // the one that comes with it
	snapshot  snapshot
	// fetch reads the header at a path of the place that it is downloaded from. It is nil for a file on disk.
	fetch func(path string, like *gguf.File) (*gguf.File, error)
}

func (l location) beside(path string) location {
	return location{path: path, fetched: true, fetch: l.fetch}
}

func (l location) read(role string, known []*gguf.File) (*gguf.File, error) {
	if at := slices.IndexFunc(known, func(file *gguf.File) bool { return file.Path == l.path }); at >= 0 && known[at].Unchanged() {
		return known[at], nil
	}
	if l.fetch != nil {
		file, err := l.fetch(l.path, nil)
		if err != nil { // whatever is wrong there, the server is the judge of it
			return nil, fmt.Errorf("the %s is %w, and its header could not be fetched: %s", role, ErrNotDownloaded, err.Error())
		}
		return file, nil
	}
	file, err := gguf.Read(l.path)
	switch {
	case l.fetched && errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the %s is %w", role, ErrNotDownloaded)
	case errors.Is(err, gguf.ErrDamaged) && growing(l.path):
		return nil, fmt.Errorf("the %s %s is %w", role, l.path, ErrBeingWritten)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", role, err)
	}
	return file, nil
}

// growing reports whether a model, or any shard of it, is seen to grow. It waits only for one that was just written to.
func growing(path string) bool {
	const recent, pause = 2 * time.Second, 100 * time.Millisecond
	paths := []string{path}
	if stem, count, sharded := strings.Cut(path, "-00001-of-"); sharded {
		paths, _ = filepath.Glob(stem + "-*-of-" + count) // a name that is no pattern is taken to be at rest
	}
	measure := func() (size int64, fresh bool) {
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				size, fresh = size+info.Size(), fresh || time.Since(info.ModTime()) < recent
			}
		}
		return size, fresh
	}
	before, fresh := measure()
	if !fresh {
		return false
	}
	time.Sleep(pause)
	after, _ := measure()
	return after != before
}
