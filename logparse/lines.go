package logparse

import (
	"bufio"
	"errors"
	"io"
)

// maxLine is far above any line with a meaning; only quoted request bodies are longer.
const maxLine = 64 << 10

// Lines hands every byte of r to each, in order, a line at a time with its newline. A line over 64 KiB
// comes in pieces, none of which is whole. A piece is valid only during the call. Lines returns nil at
// the end of r.
func Lines(r io.Reader, each func(piece []byte, whole bool)) error {
	reader := bufio.NewReaderSize(r, maxLine)
	continued := false
	for {
		piece, err := reader.ReadSlice('\n')
		cut := err != nil && errors.Is(err, bufio.ErrBufferFull)
		if len(piece) > 0 {
			each(piece, !cut && !continued)
		}
		continued = cut
		switch {
		case err == nil || cut:
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
	}
}
