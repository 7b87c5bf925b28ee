package control

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"llama-warden/supervisor/status"
)

const maxStatus = 4 << 20

// Warden is one that runs, and its status.
type Warden struct {
	status.Snapshot
	socket string
}

// Forget has the warden drop its lessons.
func (w Warden) Forget(ctx context.Context) error {
	_, err := ask(ctx, w.socket, http.MethodPost, "/forget")
	return err
}

// Find returns the wanted wardens. It looks first where a warden with this environment would be,
// and only if none is there, in the runtime folders of systemd's units and users.
func Find(ctx context.Context, stateDir string, wanted func(status.Snapshot) bool) []Warden {
	for _, parent := range append(parents(stateDir), "/run/*", "/run/*/*") {
		var found []Warden
		for _, socket := range sockets(parent) {
			if snapshot, err := ask(ctx, socket, http.MethodGet, "/status"); err == nil && wanted(snapshot) {
				found = append(found, Warden{snapshot, socket})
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

func ask(ctx context.Context, socket, method, path string) (status.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // a stopped warden accepts and never answers
	defer cancel()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	var snapshot status.Snapshot
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, http.NoBody)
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
