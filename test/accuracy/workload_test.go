package accuracy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

// fill puts the server through the workloads that take it to its peak.
func (l launch) fill(t *testing.T, server *rig.Process) {
	f := l.estimate(t)
	post := func(path, format string, tokens int, more ...any) {
		prompt := strings.Repeat("300,", tokens-1) + "300"
		status, body := server.Post(path, fmt.Sprintf(format, append([]any{prompt}, more...)...))
		require.Equal(t, http.StatusOK, status, body)
	}
	if l.Args[0] == "--embeddings" {
		// Older builds let an input run past the model's table of positions.
		tokens := min(f.SlotContext, number(t, l.Model, "context_length")) - 8
		post("/embedding", `{"input":[`+strings.Repeat("[%[1]s],", f.Slots-1)+`[%[1]s]]}`, tokens)
		return
	}
	require.NoError(t, server.Fill())
	// A draft model runs only for an answer of some length, and each slot has a context of its own for it.
	for slot := 0; l.Draft != "" && slot < f.Slots; slot++ {
		post("/completion", `{"prompt":[%s],"id_slot":%d,"n_predict":8,"ignore_eos":true}`, f.SlotContext-32, slot)
	}
	if slices.Contains(l.Args, "--spec-type") {
		require.NoError(t, server.Repeat())
	}
	if l.Projector != "" {
		require.NoError(t, server.Photograph())
	}
}
