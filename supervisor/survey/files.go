// Package survey gathers what a plan is made from: the headers of a launch's
// files, and the devices and RAM that the server would find.
package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// ErrNotDownloaded means that the server has yet to fetch one of its files.
var ErrNotDownloaded = errors.New("not downloaded yet")

// Files reads the header of every file that a launch loads, looking in
// llama.cpp's caches for those that it downloads. Errors from package gguf pass through.
func Files(l llama.Launch) (files estimator.Files, err error) {
	spec, cache := l.Spec, downloads{build: l.Build, env: l.Env}
	model := cache.locate(spec.Model)
	if files.Model, err = model.read("model"); err != nil {
		return estimator.Files{}, err
	}

	projector := cache.locate(spec.Projector)
	if spec.Projector.IsZero() {
		projector = location{path: model.projector, fetched: true}
	}
	if !spec.Projector.IsZero() || spec.ProjectorAuto && model.projector != "" {
		if files.Projector, err = projector.read("projector"); err != nil {
			return estimator.Files{}, err
		}
	}

	if draft, wanted := cache.locateDraft(spec.Draft, model); wanted {
		if files.Draft, err = draft.read("draft model"); err != nil {
			return estimator.Files{}, err
		}
	}
	for _, path := range spec.Adapters {
		adapter, err := location{path: path}.read("LoRA adapter")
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
}

func (l location) read(role string) (*gguf.File, error) {
	file, err := gguf.Read(l.path)
	switch {
	case l.fetched && errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the %s is %w", role, ErrNotDownloaded)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", role, err)
	}
	return file, nil
}
