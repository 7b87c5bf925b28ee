package parity

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// A service is a server, bare or wrapped, on a machine of its own.
type service struct {
	*rig.Process
	t   testing.TB
	sim *rig.Sim // nil for the CPU build
}

var lightly = []string{"-c", "2048", "-ngl", "99", "-t", "1"}

// tiny is the flags that serve the tiny model, and any others.
func tiny(t testing.TB, flags ...string) []string {
	t.Helper()
	return slices.Concat([]string{"-m", rig.Model(t, "tiny")}, lightly, flags)
}

// tinyRouter is tiny for a router.
func tinyRouter(t testing.TB, flags ...string) []string {
	t.Helper()
	models := t.TempDir()
	require.NoError(t, os.Symlink(rig.Model(t, "tiny"), filepath.Join(models, "tiny.gguf")))
	return slices.Concat([]string{"--models-dir", models}, lightly, flags)
}

// machine returns a service that is yet to be started, and its environment.
func machine(t testing.TB, build rig.Build) (*service, []string) {
	t.Helper()
	if build == rig.CPU9222 {
		return &service{t: t}, nil
	}
	rig.NeedCUDA(t)
	sim := rig.NewSim(t, rig.RTX3060)
	return &service{t: t, sim: sim}, sim.Env()
}

func start(t testing.TB, build rig.Build, program string, flags ...string) *service {
	t.Helper()
	s, env := machine(t, build)
	s.Process = rig.Start(t, env, program, flags...)
	return s
}

func bare(t testing.TB, build rig.Build, flags ...string) *service {
	t.Helper()
	return start(t, build, rig.Server(t, build), flags...)
}

func wrapped(t testing.TB, build rig.Build, flags ...string) *service {
	t.Helper()
	return start(t, build, rig.Warden(t), slices.Concat([]string{"--warden-server", rig.Server(t, build)}, flags)...)
}

// servers lists the llama-server processes.
func (s *service) servers() []int {
	return slices.DeleteFunc(s.Family(), func(pid int) bool {
		stat, err := processStat(pid)
		return err != nil || stat.Comm != "llama-server"
	})
}

func processStat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// kill sends SIGKILL to the server, and waits until it is gone.
func (s *service) kill() {
	s.t.Helper()
	pids := s.servers()
	require.Len(s.t, pids, 1)
	require.NoError(s.t, syscall.Kill(pids[0], syscall.SIGKILL))
	s.Await("the server is gone", func() bool { return !slices.Contains(s.servers(), pids[0]) })
}

// metric reads one of the warden's metrics, named without its prefix.
func (s *service) metric(name string) int {
	s.t.Helper()
	value, found := operator.Watch(s.t, s.Process).Metric(name)
	require.True(s.t, found, name)
	return int(value)
}

func (s *service) awaitMetric(name string, want int) {
	s.t.Helper()
	s.Await(fmt.Sprint(name, " is ", want), func() bool { return s.metric(name) == want })
}

// mustPost returns the body of a request that must succeed.
func (s *service) mustPost(path, json string) string {
	s.t.Helper()
	status, body := s.Post(path, json)
	require.Equal(s.t, http.StatusOK, status, body)
	return body
}

// An answer is a whole response. Its status is 0 if there was none, and then its body says why.
type answer struct {
	status int
	header http.Header
	body   string
}

// postLater starts a request, and returns a function that waits for its answer.
func (s *service) postLater(path, json string) func() answer {
	done := make(chan answer, 1)
	go func() {
		status, body := s.Post(path, json)
		done <- answer{status: status, body: body}
	}()
	return func() answer { return <-done }
}

// fetch sends a request such as "POST /completion" with headers such as "Origin: x".
func fetch(t testing.TB, client *http.Client, base, line, body string, headers ...string) answer {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, base+path, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	request.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	response.Header["Transfer-Encoding"] = response.TransferEncoding // net/http takes these two out
	if response.Close {
		response.Header.Set("Connection", "close")
	}
	return answer{response.StatusCode, response.Header, string(data)}
}

// newClient returns a client that keeps its connections and leaves bodies as they come.
func newClient(t testing.TB, transport *http.Transport) *http.Client {
	transport.DisableCompression = true
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: rig.Patience}
}

// chat is a request for this many tokens that every run answers alike.
func chat(tokens int, stream bool) string {
	return fmt.Sprintf(`{"model":"tiny","messages":[{"role":"user","content":"Hello"}],`+
		`"max_tokens":%d,"stream":%t,"temperature":0,"ignore_eos":true,"cache_prompt":false}`, tokens, stream)
}

const chatPath = "/v1/chat/completions"
