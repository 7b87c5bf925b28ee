package operator

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/supervisor/status"
	"llama-warden/test/rig"
)

// Preset is a section of a router's presets, for one of the rig's models. Settings are like "c=512 ngl=99".
func Preset(t testing.TB, name, model, settings string) string {
	t.Helper()
	return fmt.Sprintf("[%s]\nmodel = %s\n%s\n\n", name, rig.Model(t, model), strings.Join(strings.Fields(settings), "\n"))
}

// Presets writes a file of presets, and returns its path.
func Presets(t testing.TB, sections ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "presets.ini")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(sections, "")), 0o600))
	return path
}

// ServeModels runs the warden as a router, and waits until it serves.
func ServeModels(t testing.TB, env []string, build rig.Build, presets, flags string) *Warden {
	t.Helper()
	args := []string{"--warden-server", rig.Server(t, build), "--models-preset", presets}
	w := Watch(t, rig.Start(t, env, rig.Warden(t), slices.Concat(args, strings.Fields(flags))...))
	w.AwaitReady()
	return w
}

// Model returns a model's part of the status, which is empty if there is none of that name.
func (w *Warden) Model(name string) (model status.Model) {
	w.t.Helper()
	for _, m := range w.Status().Models {
		if m.Name == name {
			return m
		}
	}
	return model
}

// AwaitModel waits until a model is in a state, and returns it.
func (w *Warden) AwaitModel(name string, state status.ModelState) (model status.Model) {
	w.t.Helper()
	w.Await(name+" was "+string(state), func() bool {
		model = w.Model(name)
		return model.State == state
	})
	return model
}

// Ask has a model read a prompt of that many tokens, and answer. It is safe from any goroutine.
func (w *Warden) Ask(model string, tokens int, stream bool) error {
	code, body := w.Post("/completion", fmt.Sprintf(
		`{"model":%q,"prompt":[300%s],"n_predict":4,"ignore_eos":true,"logit_bias":[[400,100]],"stream":%t}`, model, strings.Repeat(",300", tokens-1), stream))
	if code != http.StatusOK || !strings.Contains(body, `"stop":true`) || strings.Contains(body, `"error"`) {
		return fmt.Errorf("%s answered %d: %.600s", model, code, body)
	}
	return nil
}

// ContextOf loads a model if need be, and returns the longest request that it accepts.
func (w *Warden) ContextOf(model string) int {
	w.t.Helper()
	code, props := w.Get("/props?model=" + url.QueryEscape(model))
	require.Equal(w.t, http.StatusOK, code, props)
	return int(gjson.Get(props, "default_generation_settings.n_ctx").Int())
}
