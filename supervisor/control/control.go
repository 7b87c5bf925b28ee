// Package control owns a warden's private folder of sockets, and finds the wardens that run on this machine.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"llama-warden/supervisor/status"
)

const (
	dirPattern    = "llama-warden-*"
	controlSocket = "control.sock"
	serverSocket  = "server.sock"
	// maxParent keeps a socket's whole path within the 108 bytes of sockaddr_un.
	maxParent = 107 - len("/llama-warden-4294967295/"+controlSocket)
	// A folder younger than this may belong to a warden that has not opened its socket yet.
	staleAge  = time.Minute
	maxStatus = 4 << 20
)

// parents lists where a warden keeps its folder, best first. /dev/shm is writable in a read-only container.
func parents(stateDir string) []string {
	unit, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	all := []string{unit, os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp", "/dev/shm", stateDir}
	return slices.DeleteFunc(all, func(dir string) bool { return !filepath.IsAbs(dir) || len(dir) > maxParent })
}

// Dir is a folder that only the warden's user can enter.
type Dir struct {
	path string
	// Listener is the control socket.
	Listener net.Listener
}

// Open makes the folder in the first place that allows it, and clears away those of wardens that were killed.
func Open(ctx context.Context, stateDir string) (*Dir, error) {
	var failures []error
	for _, parent := range parents(stateDir) {
		dir, err := open(ctx, parent)
		if err == nil {
			removeStale(ctx, parent)
			return dir, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("no writable folder for the server's socket; set TMPDIR to one: %w", errors.Join(failures...))
}

func open(ctx context.Context, parent string) (*Dir, error) {
	path, err := os.MkdirTemp(parent, dirPattern)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(path, controlSocket))
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return &Dir{path: path, Listener: listener}, nil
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

// ServerSocket is where llama-server listens.
func (d *Dir) ServerSocket() string { return filepath.Join(d.path, serverSocket) }

// Close removes the folder and all in it.
func (d *Dir) Close() error {
	_ = d.Listener.Close() // its HTTP server may have been first
	return os.RemoveAll(d.path)
}

// Find returns the status of the wanted wardens. It looks first where a warden with this environment would be,
// and only if none is there, in the runtime folders of systemd's units and users.
func Find(ctx context.Context, stateDir string, wanted func(status.Snapshot) bool) []status.Snapshot {
	for _, parent := range append(parents(stateDir), "/run/*", "/run/*/*") {
		var found []status.Snapshot
		for _, socket := range sockets(parent) {
			if snapshot, err := ask(ctx, socket); err == nil && wanted(snapshot) {
				found = append(found, snapshot)
			}
		}
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

func sockets(parent string) []string {
	found, _ := filepath.Glob(filepath.Join(parent, dirPattern, controlSocket)) // a malformed name holds no socket
	return found
}

func ask(ctx context.Context, socket string) (status.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // a stopped warden accepts and never answers
	defer cancel()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	var snapshot status.Snapshot
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/status", http.NoBody)
	if err != nil {
		return snapshot, err
	}
	response, err := client.Do(request)
	if err != nil {
		return snapshot, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, maxStatus)).Decode(&snapshot)
	return snapshot, err
}
