// Package operator watches and disturbs a running warden in tests, through the interfaces that its users have.
package operator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/rig"
)

// Warden is a running llama-warden.
type Warden struct {
	*rig.Process
	t testing.TB
}

// Start runs the warden over one of the rig's servers and models. Flags is split at spaces.
func Start(t testing.TB, env []string, build rig.Build, model, flags string) *Warden {
	t.Helper()
	args := []string{"--warden-server", rig.Server(t, build), "-m", rig.Model(t, model)}
	return Watch(t, rig.Start(t, env, rig.Warden(t), slices.Concat(args, strings.Fields(flags))...))
}

// Serve is Start for a warden that must become ready.
func Serve(t testing.TB, env []string, build rig.Build, model, flags string) *Warden {
	t.Helper()
	w := Start(t, env, build, model, flags)
	w.AwaitServing()
	return w
}

// Watch wraps a warden that was started in some other way.
func Watch(t testing.TB, p *rig.Process) *Warden { return &Warden{p, t} }

// Status returns /warden/status, which is empty until the port is open.
func (w *Warden) Status() (s status.Snapshot) {
	w.t.Helper()
	if code, body := w.Get("/warden/status"); code == http.StatusOK {
		require.NoError(w.t, json.Unmarshal([]byte(body), &s))
	}
	return s
}

// AwaitStatus waits for a status that meets the condition, and returns it.
func (w *Warden) AwaitStatus(what string, condition func(status.Snapshot) bool) (s status.Snapshot) {
	w.t.Helper()
	w.Await(what, func() bool {
		s = w.Status()
		return condition(s)
	})
	return s
}

// AwaitServing waits until a server serves.
func (w *Warden) AwaitServing() status.Snapshot {
	w.t.Helper()
	return w.AwaitStatus("it served", func(s status.Snapshot) bool { return s.State == status.Serving })
}

// AwaitSuccessor waits until a server other than pid serves.
func (w *Warden) AwaitSuccessor(pid int) status.Snapshot {
	w.t.Helper()
	return w.AwaitStatus("the next server served", func(s status.Snapshot) bool { return s.State == status.Serving && s.ServerPID != pid })
}

// AwaitBusy waits until the server has a request in hand.
func (w *Warden) AwaitBusy() {
	w.t.Helper()
	w.Await("a slot was busy", func() bool {
		_, slots := w.Get("/slots")
		return strings.Contains(slots, `"is_processing":true`)
	})
}

// SignalServer waits until a server serves, sends it a signal, and returns its PID.
func (w *Warden) SignalServer(sig syscall.Signal) int {
	w.t.Helper()
	pid := w.AwaitServing().ServerPID
	require.NoError(w.t, syscall.Kill(pid, sig))
	return pid
}

// Stop asks the warden to stop, and requires a clean exit.
func (w *Warden) Stop() {
	w.t.Helper()
	w.Signal(syscall.SIGTERM)
	require.Equal(w.t, 0, w.Wait())
}

// Edit saves the config file anew, and waits until the warden has dealt with that and serves.
func (w *Warden) Edit(path, text string) status.Snapshot {
	w.t.Helper()
	before := w.Status().Reloads
	require.NoError(w.t, renameio.WriteFile(path, []byte(text), 0o600, renameio.WithTempDir(filepath.Dir(path))))
	return w.AwaitStatus("it took the edit", func(s status.Snapshot) bool { return s.Reloads != before && s.State == status.Serving })
}

// Restarts counts the restarts so far by cause, leaving out causes that have had none.
func (w *Warden) Restarts() Restarts { return w.Status().Restarts }

// Restarts is a count of restarts by cause.
type Restarts = map[diagnosis.Cause]uint64

// Metric returns the sum of the series of a metric, named without its prefix, and whether there are any.
func (w *Warden) Metric(name string) (sum float64, found bool) {
	w.t.Helper()
	_, page := w.Get("/warden/metrics")
	for line := range strings.Lines(page) {
		if rest, ok := strings.CutPrefix(line, "llama_warden_"+name); ok && strings.ContainsAny(rest[:1], " {") {
			value, err := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndex(rest, " "):]), 64)
			require.NoError(w.t, err)
			sum, found = sum+value, true
		}
	}
	return sum, found
}

// Command runs a subcommand such as status in the warden's environment, and returns its exit code and output.
func (w *Warden) Command(args ...string) (code int, output string) {
	w.t.Helper()
	p := rig.Run(w.t, w.Env, rig.Warden(w.t), args...)
	return p.Wait(), p.Output()
}

// Generate asks for a plain completion of that many tokens. It is safe from any goroutine.
func (w *Warden) Generate(tokens int) error {
	code, body := w.Post("/completion", fmt.Sprintf(`{"prompt":[300,301,302],"n_predict":%d,"ignore_eos":true,"temperature":0}`, tokens))
	if code != http.StatusOK || !strings.Contains(body, fmt.Sprintf(`"tokens_predicted":%d`, tokens)) {
		return fmt.Errorf("a completion of %d tokens got status %d: %.300s", tokens, code, body)
	}
	return nil
}

// Meanwhile runs a request beside the test. The function that it returns waits for the outcome.
func Meanwhile(request func() error) (outcome func() error) {
	done := make(chan error, 1)
	go func() { done <- request() }()
	return func() error { return <-done }
}

// Repeatedly makes a request again and again. The function that it returns stops that, and gives the first failure.
func Repeatedly(request func() error) (stop func() error) {
	stopped := make(chan struct{})
	outcome := Meanwhile(func() error {
		for {
			select {
			case <-stopped:
				return nil
			default:
			}
			if err := request(); err != nil {
				return err
			}
		}
	})
	return func() error {
		close(stopped)
		return outcome()
	}
}
