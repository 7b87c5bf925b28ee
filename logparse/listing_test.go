package logparse

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzListing(f *testing.F) {
	f.Add("Available devices:\n  ROCm0: Radeon (24560 MiB, 24000 MiB free)\n", "  Device 0: Radeon, gfx1100 (0x1100), VMM: no\n")
	f.Add("CUDA0 1 2 3 \nHost 4 5 6 \n", "x_breakdown_print: | memory breakdown [MiB]")
	f.Fuzz(func(t *testing.T, stdout, stderr string) {
		for _, d := range ParseListing(stdout, stderr).Devices {
			require.True(t, d.Total >= 0 && d.Free >= 0)
		}
		if buffers := ParseDryRun(stdout, stderr); buffers != nil {
			require.Equal(t, Host, buffers[len(buffers)-1].Device)
		}
	})
}
