// Package control owns a warden's private folder of sockets, answers on it, and finds the wardens on this machine.
package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/google/renameio/v2"

	"llama-warden/llama"
)

const (
	dirPattern    = "llama-warden-*"
	controlSocket = "control.sock"
	// maxParent keeps a socket's whole path within the 108 bytes of sockaddr_un.
	maxParent = 107 - len("/llama-warden-4294967295/"+controlSocket)
	// A folder younger than this may belong to a warden that has not opened its socket yet.
	staleAge = time.Minute
	// repairDelay lets whoever is emptying a folder finish.
	repairDelay = 100 * time.Millisecond
)

// parents lists where a warden keeps its folder, best first. /dev/shm is writable in a read-only container.
func parents(stateDir string) []string {
	unit, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	all := []string{unit, os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp", "/dev/shm", stateDir}
	return slices.DeleteFunc(all, func(dir string) bool { return !filepath.IsAbs(dir) || len(dir) > maxParent })
}

// Dir is a folder that only the warden's user can enter. Logouts and cleaners empty the places where it can be, so it
// puts itself back.
type Dir struct {
	stateDir string
	serve    func(net.Listener)
	watcher  *fsnotify.Watcher // nil if the kernel has none to spare; then it is put back at the next start

	mu       sync.Mutex
	path     string
	listener net.Listener // on the control socket
	files    map[Seat][]llama.File
	closed   bool
}

// Open makes the folder in the first place that allows it, and clears away those of wardens that were killed.
// It calls serve, in a goroutine, for each control socket that it opens.
func Open(ctx context.Context, stateDir string, serve func(net.Listener)) (*Dir, error) {
	d := &Dir{stateDir: stateDir, serve: serve, files: map[Seat][]llama.File{}}
	d.watcher, _ = fsnotify.NewWatcher()
	if err := d.repair(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	removeStale(ctx, filepath.Dir(d.path))
	if d.watcher != nil {
		go d.watch()
	}
	return d, nil
}

// Path is where the folder is now.
func (d *Dir) Path() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.path
}

// A Seat is the place of one succession of servers in the folder. The only server, or a router, has the zero one.
// Models are numbered, since their names are no safe part of a path.
type Seat uint16

func (s Seat) socket() string {
	if s == 0 {
		return "server.sock"
	}
	return fmt.Sprintf("m%d.sock", s)
}

// Prepare readies a seat for a new server. It returns the launch to run, and the socket that it will listen on.
func (d *Dir) Prepare(seat Seat, public llama.Launch) (private llama.Launch, socket string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.repair(); err != nil {
		return private, "", err
	}
	if err := d.clear(seat); err != nil {
		return private, "", err
	}
	socket = filepath.Join(d.path, seat.socket())
	if private, d.files[seat], err = public.Private(socket); err != nil {
		return private, "", err
	}
	return private, socket, d.writeFiles()
}

func (d *Dir) clear(seat Seat) error {
	for _, file := range d.files[seat] {
		_ = os.Remove(file.Path) // it may hold keys that are no longer in force
	}
	delete(d.files, seat)
	// llama-server leaves its socket behind, and will not start beside one.
	if err := os.Remove(filepath.Join(d.path, seat.socket())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *Dir) watch() {
	for {
		select {
		case event, open := <-d.watcher.Events:
			if !open {
				return
			}
			if !event.Has(fsnotify.Remove | fsnotify.Rename) {
				continue
			}
		case <-d.watcher.Errors: //nolint:errcheck // events were lost, so look anyway
		}
		time.Sleep(repairDelay)
		d.mu.Lock()
		if !d.closed && d.repair() == nil {
			_ = d.writeFiles() // a router reads its presets again; the next start reports a failure
		}
		d.mu.Unlock()
	}
}

// repair puts back the folder and the control socket, if they have gone.
func (d *Dir) repair() error {
	if !d.ours() && os.Mkdir(d.path, 0o700) != nil {
		if err := d.move(); err != nil {
			return err
		}
	}
	socket := filepath.Join(d.path, controlSocket)
	if _, err := os.Lstat(socket); err == nil {
		return nil
	}
	if d.listener != nil {
		_ = d.listener.Close()
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	d.listener = listener
	go d.serve(listener)
	if d.watcher != nil {
		_ = d.watcher.Add(d.path)
	}
	return nil
}

// ours reports whether the folder is there, and not another user's of the same name.
func (d *Dir) ours() bool {
	info, err := os.Lstat(d.path)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// move makes a folder of a new name.
func (d *Dir) move() error {
	var failures []error
	for _, parent := range parents(d.stateDir) {
		path, err := os.MkdirTemp(parent, dirPattern)
		if err == nil {
			d.path = path
			clear(d.files)
			return nil
		}
		failures = append(failures, err)
	}
	return fmt.Errorf("no writable folder for the server's socket; set TMPDIR to one: %w", errors.Join(failures...))
}

// writeFiles writes those that are missing, each in one step: a server that read half of its keys would lack the rest.
func (d *Dir) writeFiles() error {
	for _, file := range slices.Concat(slices.Collect(maps.Values(d.files))...) {
		if _, err := os.Lstat(file.Path); err == nil {
			continue
		}
		if err := renameio.WriteFile(file.Path, file.Content, 0o600, renameio.WithTempDir(d.path)); err != nil {
			return err
		}
	}
	return nil
}

func removeStale(ctx context.Context, parent string) {
	for _, socket := range sockets(parent) {
		if info, err := os.Lstat(socket); err != nil || time.Since(info.ModTime()) < staleAge {
			continue
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.RemoveAll(filepath.Dir(socket)) // litter, if it stays
		}
	}
}

// Close removes the folder and all in it.
func (d *Dir) Close() error {
	if d.watcher != nil {
		_ = d.watcher.Close()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed = true; d.listener != nil {
		_ = d.listener.Close() // its HTTP server may have been first
	}
	if !d.ours() {
		return nil
	}
	return os.RemoveAll(d.path)
}
