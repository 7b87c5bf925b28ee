package gateway

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"llama-warden/internal/llamaapi"
	"llama-warden/llama"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests, unless -rapid.seed names another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func openWith(g *gate, limit int) {
	g.attach(newUpstream(llamaapi.New("", llama.Service{Threads: llama.Threads{Inference: limit, Other: limit}})))
	g.open(g.server)
}

func TestTheQueueIsBoundedButKeepsReplays(t *testing.T) {
	t.Parallel()
	g := newGate(capacityOf(1024))
	openWith(g, 1)
	first := &ticket{kind: inference}
	g.tryEnter(first, serving)
	g.down(Blameless)
	for range MaxWaiting {
		require.Nil(t, g.enqueue(&ticket{kind: inference}))
	}
	assert.Equal(t, errQueueFull, g.enqueue(&ticket{kind: inference}))
	assert.Nil(t, g.enqueue(first))
	assert.Same(t, first, g.queue[0])
}

// Whatever happens, the gate keeps its limits, and nobody waits without a reason.
func TestGateInvariants(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		g := newGate(capacityOf(1024))
		limit := rapid.IntRange(1, 4).Draw(t, "limit")
		openWith(g, limit)
		var tickets []*ticket
		pick := func(t *rapid.T) *ticket {
			if len(tickets) == 0 {
				t.Skip()
			}
			return tickets[rapid.IntRange(0, len(tickets)-1).Draw(t, "ticket")]
		}
		flying := func() []*ticket {
			return slices.DeleteFunc(slices.Clone(tickets), func(t *ticket) bool { _, ok := g.inFlight[t]; return !ok })
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				next := &ticket{kind: rapid.SampledFrom([]kind{inference, utility, lookup, page}).Draw(t, "kind")}
				next.keyless = next.kind == page
				tickets = append(tickets, next)
				if server, _ := g.tryEnter(next, serving); server == nil {
					_ = g.enqueue(next)
				}
			},
			"end":  func(t *rapid.T) { gone := pick(t); g.withdraw(gone, nil); g.leave(gone) },
			"hold": func(*rapid.T) { g.hold() },
			"open": func(*rapid.T) { openWith(g, limit) },
			"die": func(t *rapid.T) {
				victims, dead := flying(), g.server
				g.down(rapid.SampledFrom([]Blame{Blameless, Suspect}).Draw(t, "blame"))
				for _, v := range victims {
					v.lostTo = dead
					_ = g.enqueue(v)
				}
			},
			"": func(t *rapid.T) { checkGate(t, g, flying()) },
		})
	})
}

func checkGate(t *rapid.T, g *gate, flying []*ticket) {
	var inFlight, waiting headcount
	for _, f := range flying {
		inFlight.add(f, 1)
	}
	for _, q := range g.queue {
		waiting.add(q, 1)
		require.Less(t, q.deaths, maxDeaths)
		require.Less(t, q.suspicions, maxSuspicions)
	}
	require.Equal(t, []headcount{inFlight, waiting}, []headcount{g.flying, g.waiting})
	for l, limit := range g.limits {
		require.LessOrEqual(t, inFlight.lanes[l], limit)
	}
	if at := slices.IndexFunc(g.queue, func(q *ticket) bool { return q.kind == lookup }); at >= 0 && g.phase == serving {
		require.Equal(t, g.limits[otherLane], inFlight.lanes[otherLane], "a lookup never waits behind inference")
	}
	if slices.ContainsFunc(flying, func(f *ticket) bool { return f.suspicions > 0 }) {
		require.Equal(t, 1, inFlight.risky, "a suspect runs alone")
	}
	if g.phase == serving && len(flying) == 0 {
		require.Empty(t, g.queue, "an idle server has no queue")
	}
}

func TestASpoolGivesBackWhatItGotAndThenItsRoom(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		ram, files := rapid.Int64Range(0, 50_000).Draw(t, "ram"), rapid.Int64Range(0, 200_000).Draw(t, "files")
		p := &spools{ram: semaphore.NewWeighted(ram), files: semaphore.NewWeighted(files), file: spoolFile{dirs: []func() string{func() string { return dir }}}}
		size := rapid.OneOf(rapid.IntRange(0, 100_000), rapid.IntRange(smallBody-1, smallBody+1)).Draw(t, "size")
		body := bytes.Repeat([]byte("0123456"), size)[:size]
		length := rapid.SampledFrom([]int64{-1, int64(size)}).Draw(t, "length")

		s, err := p.store(iotest.DataErrReader(bytes.NewReader(body)), length)
		require.NoError(t, err)
		require.Equal(t, string(body[max(0, s.size()-100):s.size()]), string(s.tail(100)))
		require.True(t, s.rest == nil || int64(size) > files, "there was room")
		got, err := io.ReadAll(s.all())
		require.NoError(t, err)
		require.Equal(t, digest(string(body)), digest(string(got)))
		s.discard()
		require.True(t, p.ram.TryAcquire(ram) && p.files.TryAcquire(files))
	})
}

func TestGuessTokens(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		prompt any
		want   int
	}{
		"prose":       {strings.Repeat(`He said "twelve". `, 1000), 4500},
		"short words": {strings.Repeat("a ", 1000), 1000},
		"token ids":   {slices.Repeat([]int{128000}, 1000), 1000},
		"an image":    {"data:image/png;base64," + strings.Repeat("AB+/", 100_000), 0},
	} {
		body, err := json.Marshal(map[string]any{"prompt": tc.prompt})
		require.NoError(t, err)
		assert.InDelta(t, tc.want, guessTokens(bytes.NewReader(body)), 10, name)
	}
}

func FuzzGuessTokens(f *testing.F) {
	f.Add([]byte(`{"prompt":["a \" b\\",1,22]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		whole := guessTokens(bytes.NewReader(body))
		require.LessOrEqual(t, whole, len(body))
		require.Equal(t, whole, guessTokens(iotest.OneByteReader(bytes.NewReader(body))))
	})
}

func FuzzEventReader(f *testing.F) {
	f.Add([]byte("data: 1\n\n:\n\nevent: x\ndata: 2\n\n\ndata: cut"), true)
	f.Add([]byte("\n\n\n\n\n"), false)
	f.Fuzz(func(t *testing.T, stream []byte, trickle bool) {
		var r io.Reader = bytes.NewReader(stream)
		if trickle {
			r = iotest.OneByteReader(r)
		}
		reader := eventReader{from: r}
		var got []byte
		events, end := reader.next()
		for ; end == nil; events, end = reader.next() {
			require.True(t, bytes.HasSuffix(events, []byte(eventEnd)))
			got = append(got, events...)
		}
		require.ErrorIs(t, end, io.EOF)
		require.NotContains(t, string(reader.rest), eventEnd)
		require.Equal(t, string(stream), string(got)+string(reader.rest))
	})
}
