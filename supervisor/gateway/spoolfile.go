package gateway

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// spoolFile is the one unlinked, sparse file that holds all large bodies, so that they cost no descriptor each.
// It exists only while it holds any.
type spoolFile struct {
	dirs []func() string // the first that is writable gets it

	mu    sync.Mutex
	file  *os.File
	taken []bool // by region
}

// A region is the part of the file that one body may fill.
type region struct {
	*os.File
	offset int64
}

// claim returns a free region, or false if there is nowhere to put the file.
func (f *spoolFile) claim() (region, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := 0; f.file == nil && i < len(f.dirs); i++ {
		if file, err := os.CreateTemp(f.dirs[i](), "llama-warden-bodies-"); err == nil {
			f.file = file
			_ = os.Remove(file.Name())
		}
	}
	if f.file == nil {
		return region{}, false
	}
	at := slices.Index(f.taken, false)
	if at < 0 {
		at, f.taken = len(f.taken), append(f.taken, false)
	}
	f.taken[at] = true
	return region{f.file, int64(at) * maxBody}, true
}

func (f *spoolFile) release(r region) {
	// Where holes cannot be punched, the space goes to the next body instead.
	_ = unix.Fallocate(int(r.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, r.offset, maxBody)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.taken[r.offset/maxBody] = false; !slices.Contains(f.taken, true) {
		_ = f.file.Close()
		f.file, f.taken = nil, nil
	}
}
