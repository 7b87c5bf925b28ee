// Package gguf reads the header of a GGUF model: its metadata and the shape of every tensor.
//
// gguf-parser-go is not used because a supervisor must tell a damaged file from one that is
// newer than itself. That library reports both alike, fails on a tensor type it does not know,
// can run for many seconds on a header with absurd counts, and is slow without mmap.
package gguf

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"llama-warden/llama/bytesize"
)

// ErrDamaged marks a file that no build of llama.cpp will load.
var ErrDamaged = errors.New("damaged model")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// File is the header of a model, over all of its shards.
type File struct {
	Path     string // the first shard
	Metadata Metadata
	Tensors  []Tensor

	Size bytesize.Bytes // of all its files
	// Remote is true if it was read from elsewhere than this machine's disk. It then has no stamp.
	Remote bool

	shards []shard
	spans  map[string]uint64 // the bytes of each array of texts
}

// A shard is one file of a model, as it was when it was read.
type shard struct {
	path string
	info fs.FileInfo
}

// Stamp names this version of the model by the sizes and dates of its files.
func (f *File) Stamp() string {
	var stamp []byte
	for _, s := range f.shards {
		stamp = fmt.Appendln(stamp, s.info.Size(), s.info.ModTime().UnixNano())
	}
	return string(stamp)
}

// Fingerprint tells these weights from others by samples of them, so that a copy is the same model and a fine-tune is
// not. It is empty if they cannot be read.
func (f *File) Fingerprint() string {
	const samples, sampleSize = 32, 4 << 10
	digest := sha256.New()
	for _, s := range f.shards {
		file, err := os.OpenFile(s.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return ""
		}
		for i := int64(0); i < samples && err == nil; i++ {
			_, err = io.Copy(digest, io.NewSectionReader(file, s.info.Size()/samples*i, sampleSize))
		}
		if _ = file.Close(); err != nil {
			return ""
		}
	}
	return fmt.Sprintf("%d %x", f.Size, digest.Sum(nil))
}

// Unchanged reports whether the model's paths still lead to the files that were read, as they were then.
func (f *File) Unchanged() bool {
	return !slices.ContainsFunc(f.shards, func(s shard) bool {
		now, err := os.Stat(s.path)
		return err != nil || !os.SameFile(now, s.info) || now.Size() != s.info.Size() || !now.ModTime().Equal(s.info.ModTime())
	})
}

// Tensor is one weight.
type Tensor struct {
	Name  string
	Type  Type
	Shape [4]int64 // row length first; unused dimensions are 1
	Size  bytesize.Bytes
}

// Read reads the header of the model at path and of its other shards.
//
// The error matches fs.ErrNotExist if a file is missing and ErrDamaged if one is certainly
// broken. Any other error means only that this package cannot read the file.
func Read(path string) (*File, error) { return readAll(path, readShard) }

// An Opener gives the bytes of a file that is not on this machine's disk.
type Opener func(path string) (content io.ReaderAt, size int64, err error)

// ReadRemote is Read for such files. If like is another quant of the same model, the vocabulary is taken to be as long
// as that one's, and is not fetched. Where that is wrong, the header is found to be damaged.
func ReadRemote(path string, open Opener, like *File) (*File, error) {
	return readAll(path, func(path string, allowed *allowance) (*File, error) {
		content, size, err := open(path)
		if err != nil {
			return nil, err
		}
		file, err := parseLike(content, size, allowed, like)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		file.Remote = true
		return file, nil
	})
}

func readAll(path string, readShard func(string, *allowance) (*File, error)) (*File, error) {
	allowed := newAllowance()
	file, err := readShard(path, allowed)
	if err != nil {
		return nil, err
	}
	file.Path = path
	count := file.Metadata.Int("split.count", 1)
	if count <= 1 {
		return file, nil
	}
	if index := file.Metadata.Int("split.no", 0); index != 0 {
		return nil, fmt.Errorf("%s: %w", path, damaged("this is shard %d of %d; name the first one", index+1, count))
	}
	stem, ok := strings.CutSuffix(path, shardSuffix(1, count))
	if !ok {
		return nil, fmt.Errorf("%s: %w", path, damaged("the name of the first shard must end in %s", shardSuffix(1, count)))
	}
	for n := int64(2); n <= count; n++ {
		next, err := readShard(stem+shardSuffix(n, count), allowed)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("shard %d of %d is missing: %w", n, count, err)
		}
		if err != nil {
			return nil, fmt.Errorf("shard %d of %d: %w", n, count, err)
		}
		file.Tensors, file.shards = append(file.Tensors, next.Tensors...), append(file.shards, next.shards...)
		file.Size += next.Size
	}
	if want := file.Metadata.Int("split.tensors.count", int64(len(file.Tensors))); want != int64(len(file.Tensors)) {
		return nil, fmt.Errorf("%s: %w", path, damaged("its shards hold %d tensors, not %d", len(file.Tensors), want))
	}
	return file, nil
}

func shardSuffix(n, count int64) string { return fmt.Sprintf("-%05d-of-%05d.gguf", n, count) }

func readShard(path string, allowed *allowance) (*File, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	switch {
	case info.IsDir():
		return nil, fmt.Errorf("%s: %w", path, damaged("it is a directory, not a GGUF file"))
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := parse(f, info.Size(), allowed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	file.shards = []shard{{path, info}}
	return file, nil
}
