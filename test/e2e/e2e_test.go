// Package e2e tests the supervisor from outside: the real binary over the real llama-server.
package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

const (
	small = "llama3.2-1b-q8"
	large = "llama3-8b-q4km"
	mib   = bytesize.MiB

	exitLater, exitNever = 75, 78
)

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// wrapper returns a script that runs some shell before a real server, unless the warden only asks it something.
func wrapper(t *testing.T, build rig.Build, before string) string {
	t.Helper()
	return writeFile(t, "llama-server", "#!/bin/sh\nserver="+rig.Server(t, build)+"\ncase \"$*\" in *server.sock*)\n"+before+"\nesac\nexec $server \"$@\"\n")
}

// takeFreeMemory has a neighbour take all that is free on the first card.
func takeFreeMemory(sim *rig.Sim) { sim.Set("neighbour_mib.0", int(sim.Free(0)/mib)) }
