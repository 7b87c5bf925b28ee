package planning_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

// An edge is a launch to try on cards that are cut to within 96 MiB of what it really uses.
type edge struct {
	build rig.Build
	model string
	cards int
	flags string
	knobs map[string]int
}

func (e edge) bench(t *testing.T, sizes []int) bench {
	t.Helper()
	var cards []string
	for _, mib := range sizes {
		cards = append(cards, card(mib))
	}
	b := newBench(t, e.build, e.model, cards...)
	for knob, value := range e.knobs {
		b.Set(knob, value)
	}
	return b
}

func (e edge) run(t *testing.T) {
	t.Parallel()
	roomy := e.bench(t, slices.Repeat([]int{400_000}, e.cards))
	server := roomy.bare(roomy.args(e.flags)...)
	requireServes(t, server)
	peaks := roomy.Used()
	server.Signal(syscall.SIGKILL)

	cutTo := func(offset int) bench {
		var sizes []int
		for _, peak := range peaks {
			sizes = append(sizes, int(peak/bytesize.MiB)+offset)
		}
		return e.bench(t, sizes)
	}
	above := cutTo(96).warden(e.flags)
	requireServes(t, above)
	require.NotRegexp(t, "degraded:|micro-batch", above.Output())
	above.Signal(syscall.SIGTERM)

	if below := cutTo(-96).warden(e.flags); below.Ready() {
		requireServes(t, below)
	} else {
		requireRefused(t, below)
	}
}

func runEdges(t *testing.T, edges []edge) {
	t.Parallel()
	for _, e := range edges {
		t.Run(strings.Join([]string{string(e.build), e.model, e.flags}, " "), e.run)
	}
}

func TestCardsCutCloseToThePeak(t *testing.T) {
	runEdges(t, []edge{
		{rig.CUDA7880, llama8B, 1, "-c 8192 -ub 512 -ngl 99 -np 1 -fa off", nil},
		{rig.CUDA6800, llama1B, 2, "-c 8192 -ub 512 -ngl 99 -ts 2,1 -ctk q8_0 -ctv q8_0", map[string]int{"context_mib": 500}},
		{rig.CUDA7880, llama1B, 1, "-c 8192 -ngl 99", map[string]int{"context_mib": 120, "cublas_mib": 200}},
	})
}

func TestEveryAlternativeServes(t *testing.T) {
	t.Parallel()
	small := card(2300)
	alternatives := newBench(t, rig.CUDA7880, llama1B, small).planJSON("-c 4096 -ub 1024 -ngl 99 -np 1 -fa off", exitNever).Alternatives
	require.GreaterOrEqual(t, len(alternatives), 3)
	for _, a := range alternatives {
		t.Run(a.GivesUp, func(t *testing.T) {
			requireServes(t, newBench(t, rig.CUDA7880, llama1B, small).bare(a.Args...))
		})
	}
}
