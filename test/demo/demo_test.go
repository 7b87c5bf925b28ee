// Package demo_test keeps `make demo` true.
package demo_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

func TestDemoGoesAsTold(t *testing.T) {
	rig.Server(t, rig.CUDA7880)
	demo := rig.Run(t, []string{"DEMO_WARDEN=" + rig.Warden(t), "DEMO_MODEL=" + rig.Model(t, "llama3-8b-q4km")}, "./run")
	require.Zero(t, demo.Wait())
	assert.Regexp(t, `(?s)connection lost.*HTTP 200.*HTTP 200.*the server failed: .*degraded: .*refused: needs`, demo.Stdout())
}
