package output_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/internal/output"
	"llama-warden/llama/bytesize"
)

func TestAReaderThatKeepsUpGetsEverythingInOrder(t *testing.T) {
	var got, want bytes.Buffer
	stream := output.New(&got)
	for i := range 1000 {
		fmt.Fprintln(io.MultiWriter(stream, &want), "line", i)
	}
	stream.Flush(t.Context())
	assert.Equal(t, want.String(), got.String())
	assert.Zero(t, stream.Dropped())
}

func TestAStuckReaderCostsWholeLinesAndIsTold(t *testing.T) {
	reader, writer := io.Pipe()
	stream := output.New(writer)
	line := strings.Repeat("x", 1023) + "\n"
	for range 16 << 10 {
		fmt.Fprint(stream, line)
	}
	fmt.Fprint(stream.Urgent(), "degraded\n")
	assert.GreaterOrEqual(t, stream.Dropped(), 8*bytesize.MiB)

	expired, cancel := context.WithCancel(t.Context())
	cancel()
	stream.Flush(expired) // returns although nothing was read

	go func() {
		stream.Flush(t.Context())
		writer.Close()
	}()
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	rest := strings.ReplaceAll(string(got), line, "")
	assert.Regexp(t, `^(llama-warden: dropped \d+ bytes.*\n)?degraded\n(llama-warden: dropped \d+ bytes.*\n)?$`, rest)
	assert.Contains(t, rest, "dropped")
}
