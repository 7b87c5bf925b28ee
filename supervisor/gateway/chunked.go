package gateway

import (
	"errors"
	"io"
	"math/bits"
)

// This file frames and unframes the chunks of a stream. net/http does both through a dozen layers, whose code has left
// the processor's caches by the time of the next token.

var errBadChunk = errors.New("malformed chunk")

// appendChunk needs some data, since an empty chunk ends the body.
func appendChunk(to, data []byte) []byte {
	for shift := (bits.Len(uint(len(data))) - 1) &^ 3; shift >= 0; shift -= 4 {
		to = append(to, "0123456789abcdef"[len(data)>>shift&0xf])
	}
	return append(append(append(to, "\r\n"...), data...), "\r\n"...)
}

// chunkReader reads a chunked body. It may read past the end, so the connection is of no use afterwards.
type chunkReader struct {
	from io.Reader
	left int // of the present chunk's data
	at   chunkPart
}

type chunkPart int

const (
	chunkSize chunkPart = iota
	chunkData
	chunkEnd
	bodyEnd
)

func (r *chunkReader) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && r.at != bodyEnd {
		var malformed error
		n, err = r.from.Read(p)
		if n, malformed = r.unframe(p[:n]); malformed != nil {
			return n, malformed
		}
	}
	switch {
	case r.at == bodyEnd:
		return n, io.EOF
	case err != nil && errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// unframe moves the data in p to its front, and returns how much there is.
func (r *chunkReader) unframe(p []byte) (n int, err error) {
	const lowerCase = 'a' - 'A'
	for i := 0; i < len(p) && r.at != bodyEnd; i++ {
		switch b := p[i]; {
		case r.at == chunkData:
			moved := copy(p[n:], p[i:min(i+r.left, len(p))])
			n, i, r.left = n+moved, i+moved-1, r.left-moved
			if r.left == 0 {
				r.at = chunkEnd
			}
		case b == '\r':
		case b == '\n' && r.at == chunkEnd:
			r.at = chunkSize
		case b == '\n' && r.left == 0:
			r.at = bodyEnd
		case b == '\n':
			r.at = chunkData
		case r.at == chunkEnd || r.left > maxEvent:
			return n, errBadChunk
		case '0' <= b && b <= '9':
			r.left = r.left<<4 + int(b-'0')
		case 'a' <= b|lowerCase && b|lowerCase <= 'f':
			r.left = r.left<<4 + int(b|lowerCase-'a') + 10
		default:
			return n, errBadChunk
		}
	}
	return n, nil
}
