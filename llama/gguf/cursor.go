package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
)

// The limits, over all the shards of a model. Each is many times what the largest real models need.
const (
	maxHeaderBytes = 256 << 20
	maxKeptBytes   = 16 << 20
	maxKeys        = 1 << 16
	maxTensors     = 1 << 17
)

// window is how much is read at once, and so the longest name that can be kept.
const window = 128 << 10

// allowance is what is left of the limits.
type allowance struct{ headerBytes, keptBytes, keys, tensors uint64 }

func newAllowance() *allowance { return &allowance{maxHeaderBytes, maxKeptBytes, maxKeys, maxTensors} }

// cursor walks a header through a small window. After the first error it yields zeros.
type cursor struct {
	file    io.ReaderAt
	size    int64
	offset  int64  // of the next byte
	ahead   []byte // the bytes at offset that are already read
	buffer  []byte
	allowed *allowance
	err     error
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err, c.ahead = err, nil
	}
}

// spend takes n from one of the limits.
func (c *cursor) spend(left *uint64, n uint64, what string) bool {
	if n > *left {
		c.fail(damaged("its header claims an absurd %d %s", n, what))
		return false
	}
	*left -= n
	return c.err == nil
}

// holds reports whether count items of the given size can follow.
func (c *cursor) holds(count, size uint64) bool {
	switch {
	case count > maxHeaderBytes/size:
		c.fail(damaged("its header claims an absurd length of %d at byte %d", count, c.offset))
	case uint64(c.offset)+count*size > c.allowed.headerBytes:
		c.fail(damaged("its header runs on for an absurd %d MiB", maxHeaderBytes>>20))
	case c.offset+int64(count*size) > c.size:
		c.fail(damaged("it is truncated: the header runs past the file's %d bytes", c.size))
	}
	return c.err == nil
}

// next returns n bytes, at most a window, which stay valid until the cursor moves again.
func (c *cursor) next(n int) []byte {
	if len(c.ahead) < n {
		if !c.holds(uint64(n), 1) {
			return make([]byte, n)
		}
		c.ahead = c.buffer[:min(window, c.size-c.offset)]
		if got, err := c.file.ReadAt(c.ahead, c.offset); got < len(c.ahead) {
			c.fail(fmt.Errorf("reading the header: %w", err))
			return make([]byte, n)
		}
	}
	taken := c.ahead[:n]
	c.ahead, c.offset = c.ahead[n:], c.offset+int64(n)
	return taken
}

func (c *cursor) uint32() uint32 { return binary.LittleEndian.Uint32(c.next(4)) }
func (c *cursor) uint64() uint64 { return binary.LittleEndian.Uint64(c.next(8)) }

func (c *cursor) skip(n uint64) {
	if c.holds(n, 1) {
		c.ahead, c.offset = c.ahead[min(n, uint64(len(c.ahead))):], c.offset+int64(n)
	}
}

// text reads a string, or skips it and returns "" if it is longer than keep.
func (c *cursor) text(keep uint64) string {
	n := c.uint64()
	if n > keep {
		c.skip(n)
		return ""
	}
	if !c.spend(&c.allowed.keptBytes, n, "bytes of names") {
		return ""
	}
	return string(c.next(int(n)))
}

// skipTexts skips count strings. Vocabularies make this nearly all of the work.
func (c *cursor) skipTexts(count uint64) {
	for count > 0 && c.holds(count, 8) {
		c.skip(c.uint64())
		count--
		rest := c.ahead
		for ; count > 0 && len(rest) >= 8; count-- {
			n := binary.LittleEndian.Uint64(rest)
			if n > uint64(len(rest)-8) {
				break
			}
			rest = rest[8+n:]
		}
		c.skip(uint64(len(c.ahead) - len(rest)))
	}
}
