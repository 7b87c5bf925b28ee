package gateway

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/semaphore"
)

// spools stores bodies, within one budget for RAM and one for files.
type spools struct {
	ram, files *semaphore.Weighted
	loaded     *semaphore.Weighted // bodies read back into RAM
	file       spoolFile
}

func newSpools(dirs ...func() string) *spools {
	return &spools{
		ram: semaphore.NewWeighted(ramBudget), files: semaphore.NewWeighted(fileBudget),
		loaded: semaphore.NewWeighted(maxBody), file: spoolFile{dirs: dirs},
	}
}

// A spool is a body: head, then region, then rest. Unless it has a rest, it can
// be read any number of times.
type spool struct {
	head     []byte
	region   region // has no File until the body outgrows head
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
	claimed := s.region.File != nil
	if !claimed {
		s.region, claimed = s.from.file.claim()
	}
	n := int64(len(data))
	if !claimed || s.size()+n > maxBody || !s.from.files.TryAcquire(n) {
		return false
	}
	if _, err := s.region.WriteAt(data, s.region.offset+s.fileSize); err != nil {
		s.from.files.Release(n)
		return false
	}
	s.fileSize += n
	return true
}

// size is the number of bytes stored.
func (s *spool) size() int64 { return int64(len(s.head)) + s.fileSize }

// stored reads the part that can be read again.
func (s *spool) stored() io.Reader {
	if s.fileSize == 0 {
		return bytes.NewReader(s.head)
	}
	return io.MultiReader(bytes.NewReader(s.head), io.NewSectionReader(s.region, s.region.offset, s.fileSize))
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
		_, _ = s.region.ReadAt(fromFile, s.region.offset+s.fileSize-int64(len(fromFile))) // on failure, zeros match nothing
	}
	fromHead := s.head[max(0, len(s.head)-(n-len(fromFile))):len(s.head):len(s.head)]
	return append(fromHead, fromFile...)
}

func (s *spool) discard() {
	if s.region.File != nil {
		s.from.file.release(s.region)
		s.from.files.Release(s.fileSize)
	}
	if s.ramCharged > 0 {
		s.from.ram.Release(s.ramCharged)
	}
}
