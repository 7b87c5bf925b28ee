package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The linter holds each package's own imports to the layers. This follows them to the end.
func TestPurePackagesLinkNoProcessesNetworkOrDriver(t *testing.T) {
	for pure := range strings.FieldsSeq(`llama/... logparse/... estimator/... internal/gpu
		supervisor/lifecycle supervisor/fleet supervisor/stall supervisor/memwatch supervisor/drift supervisor/usage supervisor/notice supervisor/status`) {
		linked, err := exec.Command("go", "list", "-deps", "llama-warden/"+pure).Output()
		require.NoError(t, err, pure)
		for _, edge := range []string{"os/exec", "net/http", "github.com/NVIDIA/go-nvml/pkg/nvml"} {
			assert.NotContains(t, strings.Fields(string(linked)), edge, pure)
		}
	}
}
