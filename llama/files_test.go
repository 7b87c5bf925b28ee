package llama

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// handedOver returns what the server would read for a flag.
func handedOver(t *testing.T, l Launch, flag string) string {
	t.Helper()
	private, files, err := l.Private("/run/a.sock")
	require.NoError(t, err)
	inside, err := l.Build.interpret(nil, private.Env, l.Build.tokenize(private.Args))
	require.NoError(t, err)
	var read []string
	for _, m := range inside.mentions {
		for _, file := range files {
			if m.option.name() == flag && m.path == file.Path {
				read = append(read, string(file.Content))
			}
		}
	}
	return strings.Join(read, "|")
}

func TestKeysOutliveTheirFiles(t *testing.T) {
	home := t.TempDir()
	keys := writeFile(t, home+"/keys", "\ufeffone\r\n\r\n# a comment\r\ntwo\r\n")
	ini := writeFile(t, home+"/.config/llama.cpp/config.ini", "api-key = three\n")
	l := mustParse(t, Assume(Newest), "HOME="+home+" -m x --api-key four --api-key-file "+keys)
	writeFile(t, keys, "")
	writeFile(t, ini, "")

	restarted, err := l.Under(l.Build)
	require.NoError(t, err)
	assert.Equal(t, "three\none\ntwo", handedOver(t, restarted, keyFileFlag))

	edited, err := l.Edited(l.Build, l.Args)
	require.NoError(t, err)
	assert.Equal(t, []string{"four"}, edited.Service.APIKeys)
}

func TestAPipeIsReadOnceAndAFileOnceForEachEdit(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	fmt.Fprint(w, "piped")
	w.Close()
	template := writeFile(t, t.TempDir()+"/template", "first")
	l := mustParse(t, Assume(Newest), fmt.Sprintf("LLAMA_ARG_CHAT_TEMPLATE_FILE=%s -m x --grammar-file /dev/fd/%d", template, r.Fd()))
	writeFile(t, template, "second")

	restarted, err := l.Under(l.Build)
	require.NoError(t, err)
	edited, err := l.Edited(l.Build, l.Args)
	require.NoError(t, err)
	assert.Equal(t, "first", handedOver(t, restarted, "--chat-template-file"))
	assert.Equal(t, "second", handedOver(t, edited, "--chat-template-file"))
	assert.Equal(t, "piped", handedOver(t, edited, "--grammar-file"))
	assert.True(t, l.Same(restarted))
	assert.False(t, l.Same(edited))
}
