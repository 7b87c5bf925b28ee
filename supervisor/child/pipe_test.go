package child

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPipeLosesNothingHoweverItsWriterPauses(t *testing.T) {
	t.Parallel()
	r, w, err := newLogPipe(func() {})
	require.NoError(t, err)
	defer r.Close()

	var lines []string
	for i := range 2000 {
		lines = append(lines, strings.Repeat("x", 1<<(i%18))+"\n")
	}
	read := make(chan struct{})
	go func() {
		defer w.Close()
		for _, line := range lines {
			_, err := w.WriteString(line)
			assert.NoError(t, err)
			<-read // so that no later line can make up for a missed wake-up
		}
	}()
	for _, line := range lines {
		_, err := io.CopyN(io.Discard, r, int64(len(line)))
		require.NoError(t, err)
		read <- struct{}{}
	}
	assert.NoError(t, iotest.TestReader(r, nil))
}
