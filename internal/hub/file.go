package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// A read that follows on from the last fetches twice as much, within these bounds.
const shortestRange, longestRange = 128 << 10, 4 << 20

// A File is read by range requests. It is not safe for concurrent use.
type File struct {
	Size int64

	fetch func(offset, length int64) ([]byte, error)
	start int64 // of held
	held  []byte
	next  int64 // the length of the next range
}

// Open fetches the start of a file. Its reads fail once ctx has ended.
func (c Client) Open(ctx context.Context, address *url.URL) (*File, error) {
	f, target := &File{}, address
	f.fetch = func(offset, length int64) ([]byte, error) {
		response, err := c.get(ctx, target, fmt.Sprintf("bytes=%d-%d", offset, offset+length-1), sameOrigin(target, address))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		var first, last int64
		if _, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &f.Size); err != nil ||
			response.StatusCode != http.StatusPartialContent || first != offset {
			return nil, fmt.Errorf("%s answered %s, and not with the part of the file that was asked for", target.Host, response.Status)
		}
		target = response.Request.URL // the redirect need not be followed again
		return io.ReadAll(io.LimitReader(response.Body, length))
	}
	_, err := f.ReadAt(make([]byte, 1), 0)
	return f, err
}

// ReadAt is io.ReaderAt's.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if end := f.start + int64(len(f.held)); offset < f.start || offset > end {
		f.held, f.next = nil, 0
	} else {
		f.held = f.held[offset-f.start:]
	}
	if f.start = offset; len(f.held) < len(p) {
		f.next = min(max(2*f.next, shortestRange), longestRange)
		more, err := f.fetch(offset+int64(len(f.held)), max(f.next, int64(len(p)-len(f.held))))
		if err != nil {
			return 0, err
		}
		f.held = append(f.held, more...)
	}
	if n := copy(p, f.held); n < len(p) {
		return n, io.ErrUnexpectedEOF
	}
	return len(p), nil
}
