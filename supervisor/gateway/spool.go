package gateway

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/semaphore"
)

// spools stores bodies, within one budget for RAM and one for files.
type spools struct {
	ram, files *semaphore.Weighted
	dirs       []string // the first that is writable gets the files
}

func newSpools(dirs ...string) *spools {
	return &spools{ram: semaphore.NewWeighted(ramBudget), files: semaphore.NewWeighted(fileBudget), dirs: dirs}
}

// A spool is a body: head, then file, then rest. Unless it has a rest, it can
// be read any number of times.
type spool struct {
	head     []byte
	file     *os.File // already unlinked
	fileSize int64
	rest     io.Reader // what there was no room for, still unread

	from       *spools
	ramCharged int64
}

// blockSize is small, because a thousand clients may be sending at once.
const blockSize = 16 << 10

type block [blockSize]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// store reads r, whose length is -1 if unknown, for as long as there is room.
// The only errors are r's. The caller must discard the spool.
func (p *spools) store(r io.Reader, length int64) (*spool, error) {
	s := &spool{from: p}
	if length > smallBody && length <= maxBodyInRAM && p.ram.TryAcquire(length) {
		s.ramCharged = length
	}
	var err error
	switch {
	case length > maxBody:
		s.rest = r
	case length < 0:
		s.head, err = io.ReadAll(io.LimitReader(r, smallBody))
		if err == nil && len(s.head) == smallBody {
			err = s.spill(r)
		}
	case length <= smallBody || s.ramCharged > 0:
		s.head = make([]byte, length)
		_, err = io.ReadFull(r, s.head)
	default:
		err = s.spill(r)
	}
	if err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

// spill moves r to the file. Room is taken as bytes arrive, so announcing a
// large body reserves nothing.
func (s *spool) spill(r io.Reader) error {
	buf := blocks.Get().(*block)
	defer blocks.Put(buf)
	for {
		n, err := r.Read(buf[:])
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n > 0 && !s.extend(buf[:n]) {
			s.rest = io.MultiReader(bytes.NewReader(bytes.Clone(buf[:n])), r)
			return nil
		}
		if err != nil {
			return nil
		}
	}
}

// extend appends data to the file, and reports whether there was room.
func (s *spool) extend(data []byte) bool {
	if s.file == nil {
		s.file = s.from.createFile()
	}
	n := int64(len(data))
	if s.file == nil || s.size()+n > maxBody || !s.from.files.TryAcquire(n) {
		return false
	}
	if _, err := s.file.Write(data); err != nil {
		s.from.files.Release(n)
		return false
	}
	s.fileSize += n
	return true
}

func (p *spools) createFile() *os.File {
	for _, dir := range p.dirs {
		if f, err := os.CreateTemp(dir, "llama-warden-body-"); err == nil {
			_ = os.Remove(f.Name())
			return f
		}
	}
	return nil
}

// size is the number of bytes stored.
func (s *spool) size() int64 { return int64(len(s.head)) + s.fileSize }

// stored reads the part that can be read again.
func (s *spool) stored() io.Reader {
	if s.fileSize == 0 {
		return bytes.NewReader(s.head)
	}
	return io.MultiReader(bytes.NewReader(s.head), io.NewSectionReader(s.file, 0, s.fileSize))
}

// all reads the whole body.
func (s *spool) all() io.Reader {
	if s.rest == nil {
		return s.stored()
	}
	return io.MultiReader(s.stored(), s.rest)
}

// tail returns the last n stored bytes, or fewer.
func (s *spool) tail(n int) []byte {
	fromFile := make([]byte, min(int64(n), s.fileSize))
	if len(fromFile) > 0 {
		_, _ = s.file.ReadAt(fromFile, s.fileSize-int64(len(fromFile))) // on failure, zeros match nothing
	}
	fromHead := s.head[max(0, len(s.head)-(n-len(fromFile))):len(s.head):len(s.head)]
	return append(fromHead, fromFile...)
}

func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close()
		s.from.files.Release(s.fileSize)
	}
	if s.ramCharged > 0 {
		s.from.ram.Release(s.ramCharged)
	}
}
