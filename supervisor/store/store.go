// Package store keeps what the warden has learned about a launch, so that the same crash does not recur after a
// reboot. Each launch has a file of its own, so wardens that share a folder never write the same one for different
// launches.
package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/diskcache"
	"llama-warden/llama"
)

const (
	version = 2
	// maxFile is a thousand times a usual record.
	maxFile = 1 << 20
)

// ErrNewer marks a record that a later release wrote. It is neither used nor replaced.
var ErrNewer = errors.New("written by a newer llama-warden")

// Record is what is remembered of one launch.
type Record struct {
	Version int             `json:"version"`
	Lessons planner.Lessons `json:"lessons"`
	// Version 1 has no origins, so its lessons are all due for a retry.
	Failure     Origin `json:"failure,omitzero"`
	Leak        Origin `json:"leak,omitzero"`
	Measurement Origin `json:"measurement,omitzero"`
	// Files stands for the model, projector, draft and adapters that the lessons are about.
	Files string `json:"files,omitempty"`
	// Worked is the flags that the warden added or changed when the server last became ready.
	Worked []string `json:"worked,omitempty"`
}

// File is the place of one launch's record. The zero File remembers nothing.
type File struct{ path, files string }

// For returns the file in dir for this model, binary, set of devices and flags. An empty dir gives the zero File.
func For(dir string, launch llama.Launch, files estimator.Files, devices []estimator.Device) File {
	if dir == "" {
		return File{}
	}
	// The name is a digest, so a URL's credentials stay out of it.
	key := sha256.New()
	spec, _ := json.Marshal(launch.Spec)
	_, _ = fmt.Fprintf(key, "%s\n%s\n", launch.Build.ID, spec)
	if model, err := os.Stat(launch.Spec.Model.Path); err == nil {
		_, _ = fmt.Fprintln(key, model.Size(), model.ModTime().UnixNano())
	}
	for _, d := range devices {
		_, _ = fmt.Fprintln(key, d.Name, d.Description, d.UUID, int64(d.Total))
	}
	var stamps []string
	for _, file := range files.All() {
		stamps = append(stamps, file.Stamp())
	}
	if details, _ := json.Marshal(launch.Spec.Details); string(details) != "{}" {
		stamps = append(stamps, string(details))
	}
	return File{filepath.Join(dir, fmt.Sprintf("launch-%x.json", key.Sum(nil)[:12])), diskcache.Key(stamps...)}
}

// Forget removes the record.
func (f File) Forget() error {
	if err := os.Remove(f.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// ForgetAll removes every record in dir, and counts them.
func ForgetAll(dir string) (removed int, err error) {
	names, _ := fs.Glob(os.DirFS(dir), "launch-*.json") // the pattern is well formed
	for _, name := range names {
		if err := (File{path: filepath.Join(dir, name)}).Forget(); err != nil {
			return removed, err
		}
		removed++
	}
	return removed, nil
}

// Load returns the record. It is empty when there is none or it is about other files, and also with an error.
func (f File) Load() (Record, error) {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, nil
	} else if err != nil {
		return Record{}, err
	}
	defer file.Close()
	record, err := decode(file)
	if err != nil {
		return Record{}, fmt.Errorf("%s: %w", f.path, err)
	}
	if record.Files != "" && record.Files != f.files {
		return Record{}, nil
	}
	return record, nil
}

func decode(r io.Reader) (Record, error) {
	var record Record
	err := json.NewDecoder(io.LimitReader(r, maxFile)).Decode(&record)
	switch {
	case record.Version > version:
		return Record{}, ErrNewer
	case err != nil:
		return Record{}, fmt.Errorf("damaged: %w", err)
	case record.Version < 1:
		return Record{}, errors.New("damaged: it has no version")
	}
	return record, nil
}

// Save replaces the record in one step, so that a power cut leaves the old one or the new.
// It writes nothing if nothing has changed.
func (f File) Save(record Record) error {
	if f.path == "" {
		return nil
	}
	stored, err := f.Load()
	if errors.Is(err, ErrNewer) {
		return err
	}
	text, encodeErr := f.encode(record.withoutGuesses())
	if before, _ := f.encode(stored); encodeErr != nil || err == nil && bytes.Equal(text, before) {
		return encodeErr
	}
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(f.path, append(text, '\n'), 0o600, renameio.WithTempDir(dir))
}

func (f File) encode(record Record) ([]byte, error) {
	record.Version, record.Files = version, f.files
	return json.MarshalIndent(record, "", "  ")
}
