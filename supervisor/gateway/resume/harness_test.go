package resume

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/internal/llamaapi"
	"llama-warden/llama"
	"llama-warden/test/rig"
)

// These tests kill nothing. They cut a real server's stream after each of its events, and have the same server go on.

type server struct {
	*llamaapi.Client
	t *testing.T
}

func serve(t *testing.T, build rig.Build, model string, flags ...string) server {
	t.Helper()
	socket := filepath.Join(rig.ShortTempDir(t), "server.sock")
	process := rig.Spawn(t, rig.NewSim(t).Env(), rig.Server(t, build),
		append([]string{"-m", model, "--host", socket, "-c", "2048", "-np", "2", "-t", "1", "-dev", "none", "--jinja"}, flags...)...)
	client := llamaapi.New(socket, llama.Service{})
	t.Cleanup(client.Close)
	process.Await("the server has loaded", func() bool {
		loaded, _ := client.Health(t.Context())
		return loaded
	})
	return server{client, t}
}

func (s server) in(t *testing.T) server { return server{s.Client, t} }

func (s server) stream(endpoint string, body []byte) []string {
	s.t.Helper()
	answer, err := s.Post(s.t.Context(), endpoint, body)
	require.NoError(s.t, err, "%s", body)
	return eventsOf(answer)
}

func eventsOf(stream []byte) []string {
	return slices.DeleteFunc(strings.SplitAfter(string(stream), eventEnd), func(e string) bool { return e == "" })
}

// goOn returns what a client has after its stream was cut at each of the given lengths, and went on in that way.
func (s server) goOn(way Way, endpoint, request string, uncut []string, cuts ...int) (got []string, err error) {
	s.t.Helper()
	got = slices.Clone(uncut[:cuts[0]])
	sent := New(endpoint)
	sent.Record([]byte(strings.Join(got, "")))
	for _, nextCut := range append(cuts[1:], -1) {
		if rest, complete := sent.Farewell([]byte(request)); complete {
			return append(got, eventsOf(rest)...), nil
		}
		next, joined := Request{endpoint, []byte(request)}, sent.Regenerated([]byte(request))
		if way == Extend && sent.hasText() {
			if next, joined, err = sent.Extended(s.t.Context(), s.Client, []byte(request)); err != nil {
				return got, err
			}
		}
		for _, event := range s.stream(next.Endpoint, next.Body) {
			if nextCut >= 0 && len(got) >= nextCut {
				break
			}
			passed, err := joined.Pass([]byte(event))
			if got = append(got, eventsOf(passed)...); err != nil {
				return got, err
			}
		}
	}
	return got, nil
}

// sameAtEveryCut checks that the client cannot tell, wherever one cut or two in a row fall.
func (s server) sameAtEveryCut(way Way, endpoint, request string) (uncut []string) {
	s.t.Helper()
	uncut = s.stream(endpoint, []byte(request))
	require.Greater(s.t, len(uncut), 5, uncut)
	for cut := 1; cut < len(uncut); cut++ {
		cuts := []int{cut}
		if cut%2 == 0 && cut+3 < len(uncut) {
			cuts = append(cuts, cut+2)
		}
		got, err := s.goOn(way, endpoint, request, uncut, cuts...)
		require.NoError(s.t, err, "cut after %v events: %s", cuts, uncut[cut-1])
		require.Equal(s.t, steady(uncut), steady(got), "cut after %v events", cuts)
	}
	return uncut
}

var randomID = regexp.MustCompile(`[A-Za-z0-9]{32}"`)

// steady leaves out of a stream what differs between any two runs: times, the slot, and how much of the prompt was
// cached. Random ids are numbered in their order of appearance.
func steady(events []string) string {
	var stream []byte
	for e := range split([]byte(strings.Join(events, ""))) {
		for _, at := range []string{"", verbose} {
			if e.data.has(at + "timings") {
				count := func(name string) int64 { return e.data.get(at + "timings." + name).Int() }
				e.data = e.data.withJSON(at+"timings", fmt.Sprintf("[%d,%d]", count("prompt_n")+count("cache_n"), count("predicted_n")))
			}
			e.data = update(e.data, at+"id_slot", 0)
		}
		for _, path := range []string{"created", "response.created_at", openAIUsage.cached, responsesUsage.cached} {
			e.data = update(e.data, path, 0)
		}
		e.data = document(e.data.get("@ugly").Raw)
		stream = e.appendTo(stream)
	}
	var ids []string
	stream = randomID.ReplaceAllFunc(stream, func(id []byte) []byte {
		if !slices.Contains(ids, string(id)) {
			ids = append(ids, string(id))
		}
		return fmt.Appendf(nil, `#%d"`, slices.Index(ids, string(id)))
	})
	return unescaped.Replace(string(stream))
}

var unescaped = strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&")
