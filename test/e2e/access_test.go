package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

func TestACrashKeepsTheAcceptedKeys(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(path string) error{
		"emptied":  func(path string) error { return os.Truncate(path, 0) },
		"replaced": func(path string) error { return os.WriteFile(path, []byte("new\n"), 0o600) },
		"removed":  os.Remove,
	} {
		for style, content := range map[string]string{"clean": "old\n", "saved on Windows": "\ufeffold\r\n\r\n"} {
			t.Run(style+" and "+name, func(t *testing.T) {
				t.Parallel()
				keys := writeFile(t, "keys", content)
				w := operator.Start(t, nil, rig.CPU9222, "tiny", "-c 512 --api-key-file "+keys)
				w.APIKey = "old"
				w.AwaitServing()
				require.NoError(t, spoil(keys))
				w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))

				require.NoError(t, w.Generate(2))
				for _, w.APIKey = range []string{"", "new"} {
					assert.ErrorContains(t, w.Generate(2), "status 401")
				}
			})
		}
	}
}

// guardedServer is the CPU build behind a script that adds the flags of newer builds to its help.
func guardedServer(t *testing.T) string {
	t.Helper()
	return writeFile(t, "llama-server", fmt.Sprintf(`#!/bin/sh
case "$*" in *--help*) %[1]s --help; printf '%%s\n' \
	'--allow-unauthenticated-tools           serve tools with no key' '--connect-code CODE                     the code of a tunnel'; exit; esac
exec %[1]s "$@"
`, rig.Server(t, rig.CPU9222)))
}

func TestToolsAreNotOpenedToTheNetwork(t *testing.T) {
	t.Parallel()
	flags := "-c 512 --tools get_datetime --warden-server " + guardedServer(t)
	w := operator.Start(t, nil, rig.CPU9222, "tiny", flags+" --host 0.0.0.0")
	assert.Equal(t, exitNever, w.Wait())
	assert.Contains(t, w.Output(), "--allow-unauthenticated-tools")

	activated := rig.Activate(t, "0.0.0.0:0", rig.Warden(t), append(strings.Fields(flags), "-m", rig.Model(t, "tiny"))...)
	assert.Equal(t, exitNever, activated.Wait(), "the socket that it is given counts, not --host")
	assert.NotContains(t, activated.Output(), "starting llama-server")
}

func TestAReboundNameDoesNotReachTheTools(t *testing.T) {
	t.Parallel()
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --tools get_datetime --warden-server "+guardedServer(t))
	for host, want := range map[string]int{"localhost:1": 200, "[::1]": 200, "rebound.example": 403, "127.0.0.1.example": 403} {
		for _, path := range []string{"/tools", "/warden/status"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL+path, nil)
			require.NoError(t, err)
			request.Host, request.Close = host, true
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			response.Body.Close()
			assert.Equal(t, want, response.StatusCode, host+path)
		}
	}
}

func TestMistypedAndNewerSecretsAreRedacted(t *testing.T) {
	t.Parallel()
	const secret = "s3cr_3t"
	server := guardedServer(t)
	for _, item := range []string{"--connect-code, " + secret, "--apikey, " + secret, "--apikey " + secret, "--api-key=" + secret, "--api-key, one, " + secret} {
		t.Run(item, func(t *testing.T) {
			t.Parallel()
			config := writeFile(t, "warden.yaml", "args: ["+item+"]")
			w := operator.Start(t, nil, rig.CPU9222, "tiny", "--warden-log-level trace --warden-server "+server+" --warden-config "+config)
			assert.Equal(t, exitNever, w.Wait())
			assert.NotContains(t, w.Output(), "s3cr")
		})
	}

	config := writeFile(t, "warden.yaml", "")
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --warden-config "+config)
	require.NoError(t, os.WriteFile(config, []byte("args:\n- --apikey "+secret+"\n"), 0o600))
	w.AwaitStatus("it rejected the edit", func(s status.Snapshot) bool { return s.Reloads.Rejected > 0 })
	w.AwaitOutput("has no flag --apikey")
	assert.NotContains(t, w.Output(), "s3cr")
}
