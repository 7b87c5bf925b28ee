package usage_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"llama-warden/internal/gpu"
	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/usage"
)

const (
	mib       = bytesize.MiB
	serverPID = 7
)

// card is a 24,000 MiB card of which that many are in use, with a process list of PID and MiB pairs.
func card(used bytesize.Bytes, listed ...int) gpu.Card {
	c := gpu.Card{Known: true, Free: (24000 - used) * mib}
	for i := 0; i < len(listed); i += 2 {
		c.Processes = append(c.Processes, gpu.Process{PID: listed[i], Used: bytesize.Bytes(listed[i+1]) * mib})
	}
	return c
}

var (
	owns    = func(pid int) bool { return pid == serverPID }
	loading = usage.Server{Owns: owns, Loading: true, Expected: 5000 * mib}
	idle    = usage.Server{Owns: owns, Expected: 5000 * mib}
	busy    = usage.Server{Owns: owns, Busy: true, Expected: 5000 * mib}
)

func TestAListedServerIsReadExactly(t *testing.T) {
	meter := usage.NewMeter(card(1000, 50, 1000))
	share := meter.Observe(card(9000, 50, 1000, serverPID, 5000, 60, 3000), idle)
	assert.Equal(t, usage.Share{Used: 5000 * mib, Exact: true, Others: card(0, 50, 1000, 60, 3000).Processes}, share)
	assert.False(t, meter.Released(card(9000, serverPID, 5000)))
	assert.True(t, meter.Released(card(9000, 60, 9000)), "a neighbour took it at once")
}

func TestShiftedPIDsAreResolvedAtLoadAndThenKept(t *testing.T) {
	// The host's process 7 is not the container's.
	meter := usage.NewMeter(card(1000, serverPID, 1000))
	assert.Equal(t, 4990*mib, meter.Observe(card(7990, serverPID, 1000, 900, 2000, 901, 4990), loading).Used)
	assert.Equal(t, 6000*mib, meter.Observe(card(12000, serverPID, 1000, 900, 5000, 901, 6000), busy).Used)
	assert.Equal(t, 256*mib, meter.Observe(card(6256, serverPID, 1000, 900, 5000, 901, 256), loading).Used, "asleep")
}

func TestWithNoListNeighboursAreToldFromTheServerByHowTheyGrow(t *testing.T) {
	meter := usage.NewMeter(card(1000))
	for _, step := range []struct {
		what       string
		used, mine bytesize.Bytes
		server     usage.Server
	}{
		{"the load", 6000, 5000, loading},
		{"growth while idle", 6010, 5000, idle},
		{"a neighbour that comes while it works", 10010, 5000, busy},
		{"nothing", 10010, 5000, busy},
		{"a slow leak", 10012, 5002, busy},
		{"the neighbour leaves", 6012, 5002, busy},
		{"a fast leak, not yet believed", 6212, 5002, busy},
		{"still not", 6412, 5002, busy},
		{"now all of it", 6612, 5602, busy},
		{"and on", 6812, 5802, busy},
	} {
		share := meter.Observe(card(step.used), step.server)
		assert.Equal(t, usage.Share{Used: step.mine * mib}, share, step.what)
	}
	assert.False(t, meter.Released(card(6812)))
	assert.True(t, meter.Released(card(1010)))
}

func TestAnUnlistedRivalAtLoadIsNotTakenForTheServer(t *testing.T) {
	share := usage.NewMeter(card(0)).Observe(card(15000), loading)
	assert.Less(t, share.Used, 6000*mib)
}
