// Package store keeps what the warden has learned about a launch, so that the same crash does not recur after a
// reboot. Each launch has a file of its own, so wardens that share a folder never write the same one for different
// launches.
package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/google/renameio/v2"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
)

const (
	version = 1
	// maxFile is a thousand times a usual record.
	maxFile = 1 << 20
)

// ErrNewer marks a record that a later release wrote. It is neither used nor replaced.
var ErrNewer = errors.New("written by a newer llama-warden")

// Record is what is remembered of one launch.
type Record struct {
	Version int             `json:"version"`
	Lessons planner.Lessons `json:"lessons"`
	// Worked is the flags that the warden added or changed when the server last became ready.
	Worked []string `json:"worked,omitempty"`
}

// File is the place of one launch's record. The zero File remembers nothing.
type File struct{ path string }

// For returns the file in dir for this model, binary, set of devices and flags. An empty dir gives the zero File.
func For(dir string, launch llama.Launch, devices []estimator.Device) File {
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
	return File{filepath.Join(dir, fmt.Sprintf("launch-%x.json", key.Sum(nil)[:12]))}
}

// Load returns the record. It is empty when there is none, and also with an error.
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
	if record.Version = stored.Version; errors.Is(err, ErrNewer) || err == nil && reflect.DeepEqual(record, stored) {
		return err
	}
	record.Version = version
	text, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(f.path, append(text, '\n'), 0o600, renameio.WithTempDir(dir))
}
