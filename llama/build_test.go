package llama

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

func identified(t testing.TB, name rig.Build) Build {
	t.Helper()
	ask := func(flag string) *rig.Process {
		return rig.Run(t, rig.NewSim(t, rig.RTX3060).Env(), rig.Server(t, name), flag)
	}
	b := Identify(ask("--help").Stdout(), ask("--version").Output())
	b.Path = rig.Server(t, name)
	return b
}

// serve runs a private launch until it is ready, and returns a way to ask it things.
func serve(t *testing.T, l Launch, env []string, socket string) func(path, key string) (int, string) {
	t.Helper()
	server := rig.Spawn(t, append(env, l.Env...), l.Build.Path, l.Args...)
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	get := func(path, key string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://server"+path, nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := client.Do(request)
		if err != nil {
			return 0, ""
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	server.Await("health", func() bool { status, _ := get("/health", ""); return status == http.StatusOK })
	assert.NotRegexp(t, "multiple times|will be overwritten", server.Output())
	return get
}

var packaged = map[rig.Build]int{rig.CUDA6800: 6800, rig.CUDA7880: 7880, rig.CPU9222: 9222}

func TestIdentifyDatesThePackagedBuilds(t *testing.T) {
	want := map[rig.Build][2]int{rig.CUDA6800: {6778, 6809}, rig.CUDA7880: {7864, 7887}, rig.CPU9222: {9193, 9234}}
	for name, number := range packaged {
		b := identified(t, name)
		assert.Equal(t, want[name][0], b.First)
		assert.Equal(t, want[name][1], b.Last)
		assert.Equal(t, name == rig.CPU9222, b.hidesPromptsAtLevel4())
		for _, mark := range landmarks {
			assert.Equal(t, mark.build <= number, b.help.mentions(mark.flag, mark.phrase), "%s: %v", name, mark)
		}
		for flag, entry := range b.help {
			if arity, known := Assume(number).Arity(flag); known {
				assert.Equal(t, arity, entry.arity, "%s: %s", name, flag)
			}
		}
	}
}

func TestTheRealServerRunsWhatWithSays(t *testing.T) {
	for name := range packaged {
		t.Run(string(name), func(t *testing.T) {
			l := mustParse(t, identified(t, name), "LLAMA_ARG_N_PARALLEL=3 LLAMA_ARG_CTX_SIZE=512 -m "+rig.Model(t, "tiny")+
				" --ctx_size 9 -c 8k -ot output=CPU --ssl-key-file k --ssl-cert-file c")
			s := l.Spec
			s.Context, s.Slots, s.CPUExperts, s.Fit, s.CacheRAM, s.KVOffload = 1024, 2, []int{1}, false, 0, false
			socket := rig.ShortTempDir(t) + "/a.sock"
			private, _, err := l.With(s).Private(socket)
			require.NoError(t, err)
			_, props := serve(t, private, rig.NewSim(t, rig.RTX3060).Env(), socket)("/props", "")
			assert.EqualValues(t, 2, gjson.Get(props, "total_slots").Int())
			assert.EqualValues(t, 512, gjson.Get(props, "default_generation_settings.n_ctx").Int())
		})
	}
}

func TestHelpDecidesVariablesAndFlags(t *testing.T) {
	const line = "LLAMA_ARG_NO_MMAP=0 LLAMA_ARG_KV_SPLIT=1 LLAMA_ARG_RPC=a:1 -np 2 --fit off --rpc b:2 --api-key=secret"
	old, recent := mustParse(t, identified(t, rig.CUDA6800), line), mustParse(t, identified(t, rig.CUDA7880), line)
	assert.Equal(t, []bool{true, true}, []bool{old.Spec.Mmap, old.Spec.UnifiedKV})
	assert.Equal(t, []bool{false, false}, []bool{recent.Spec.Mmap, recent.Spec.UnifiedKV})
	assert.Equal(t, []string{"--fit", "--rpc", "--api-key=..."}, old.Unlisted)
	assert.Equal(t, []string{"b:2"}, recent.Spec.RPC)
}

// padded adds enough flags for a help text to be taken for a whole one.
func padded(text string) string {
	for i := range fewestFlags {
		text += fmt.Sprintf("--filler-%d N    unused\n", i)
	}
	return text
}

const unusualFlags = `----- common params -----

-c,    --ctx-size, --window N           size of the context
                                        (env: LLAMA_ARG_WINDOW)
-m,    --model FNAME                    model path
-ctk,  --cache-type-k TYPE              allowed values: f16, turbo3
--port PORT                             port to listen (default: 9931)
--list-devices                          print the devices
--reasoning-effort LEVEL                borrowed from a later build
`

func TestAForkIsTakenAtItsWord(t *testing.T) {
	b := Identify(padded(unusualFlags), "version: 10470 (abc)")
	assert.Equal(t, [2]int{4167, 4518}, [2]int{b.First, b.Last})
	l := mustParse(t, b, "--window 7 -ctk turbo3")
	assert.Equal(t, []any{7, "turbo3", 9931}, []any{l.Spec.Context, l.Spec.CacheK, l.Service.Port})
	assert.Equal(t, 5, mustParse(t, b, "LLAMA_ARG_WINDOW=5 LLAMA_ARG_CTX_SIZE=6").Spec.Context)
	_, err := parse(b, "-ctk turbo4")
	assert.Error(t, err)
}

func TestVersionIsTrustedInsideTheRange(t *testing.T) {
	for _, version := range []string{"version: 4200 (abc)", "noise\nversion: 0.1.0 (build 4200, commit abc)"} {
		b := Identify(padded(unusualFlags), version)
		assert.Equal(t, []int{4200, 4200, 4200}, []int{b.First, b.Number, b.Last})
	}
}

func TestAStandInIsOpaque(t *testing.T) {
	b := Identify("usage: none", "")
	assert.True(t, b.Opaque())
	assert.True(t, Identify(unusualFlags, "").Opaque(), "a short help dates nothing")
	assert.False(t, b.Knows(FitFlag))
	l := mustParse(t, b, "-fa -c 7 -ctk q6_0 -sm graph")
	assert.Equal(t, []any{On, 7}, []any{l.Spec.FlashAttn, l.Spec.Context})
	assert.Empty(t, l.Unlisted)
}

func FuzzHelp(f *testing.F) {
	f.Add(unusualFlags, "version: 1 (abc)")
	f.Add(unusualFlags+"-a,\n-\n--no-mmap, --mmap A B (env: \r\n", "version: 99999999999")
	f.Fuzz(func(t *testing.T, helpText, version string) {
		b := Identify(padded("")+helpText, version)
		require.True(t, b.First <= b.Number && b.Number <= b.Last)
		if l, err := parse(b, "LLAMA_ARG_NO_MMAP=1 -m x -c 1 -fa on --lora-scaled a:1 -np 2"); err == nil {
			require.Equal(t, l.Args, l.With(l.Spec).Args)
		}
	})
}

func TestThePackagedBuildsHaveNothingUnknown(t *testing.T) {
	for _, name := range []rig.Build{rig.CUDA6800, rig.CUDA7880, rig.CPU9222} {
		b := identified(t, name)
		assert.Empty(t, b.UnknownFlags(), name)
		assert.Empty(t, b.UnknownValues(), name)
		assert.False(t, b.Newer(), name)
	}
}
