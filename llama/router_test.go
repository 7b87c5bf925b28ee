package llama

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
)

func TestAPrivateRouterLoadsNothing(t *testing.T) {
	presets := filepath.Join(t.TempDir(), "presets.ini")
	require.NoError(t, os.WriteFile(presets, []byte("\ufeff[*]\r\nload-on-startup=on ; all\r\n[ B ]\r\nload-on-startup = false\r\nc = 1\r\n"), 0o600))
	l := mustParse(t, Assume(Newest), "--models-preset "+presets)
	assert.True(t, l.Service.Models.LoadOnStartup("a"))
	assert.False(t, l.Service.Models.LoadOnStartup("B"))

	private, files, err := l.Private("/run/server.sock")
	require.NoError(t, err)
	assert.Contains(t, private.Args, "--no-models-autoload")
	require.Len(t, files, 1)
	assert.Equal(t, "[*]\r\n\n[ B ]\r\n\nc = 1\r\n", string(files[0].Content))
}

func TestAMemberHasNothingOfItsRouters(t *testing.T) {
	router := mustParse(t, Assume(Newest), "LLAMA_API_KEY=secret LLAMA_ARG_PORT=1 LLAMA_ARG_CTX_SIZE=512 --models-max 2")
	listed := []string{"llama-server", "--host", "127.0.0.1", "--port", "0", "--api-key-file", "/run/server.sock.keys", "--model", "m"}
	member, err := router.Member(listed, 16*bytesize.GiB)
	require.NoError(t, err)
	assert.Equal(t, []string{"--model", "m"}, member.Args)
	assert.Empty(t, member.Service.APIKeys)
	assert.Equal(t, 512, member.Spec.Context, "other variables are inherited")
	assert.Equal(t, 4*bytesize.GiB, member.Spec.CacheRAM)

	member, err = router.Member(append(listed, "--cache-ram", "9000"), 16*bytesize.GiB)
	require.NoError(t, err)
	assert.Equal(t, 9000*bytesize.MiB, member.Spec.CacheRAM)
	_, err = router.Member(listed[:5], 0)
	assert.ErrorIs(t, err, ErrInvalid)
}
