package gateway

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/llama"
)

func TestEachEventArrivesBeforeTheNextIsSent(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]string{
		"kept alive": "HTTP/1.1\r\nHost: x",
		"closed":     "HTTP/1.1\r\nHost: x\r\nConnection: close",
		"unchunked":  "HTTP/1.0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, llama.Service{})
			request := "POST /completion " + start + "\r\nContent-Length: 0\r\n\r\n"
			conn := s.dial(request)
			c, from := s.next(), bufio.NewReader(conn)
			c.stream("")
			answer, err := http.ReadResponse(from, nil)
			require.NoError(t, err)
			defer answer.Body.Close()

			for _, size := range []int{1, 200, smallBody, 2, 100 * smallBody, 3} {
				event := "data: " + strings.Repeat("x", size) + "\n\n"
				c.stream(event)
				got := make([]byte, len(event))
				_, err := io.ReadFull(answer.Body, got)
				require.NoError(t, err)
				require.Equal(t, event, string(got))
			}
			c.finish()
			rest, err := io.ReadAll(answer.Body)
			require.NoError(t, err)
			assert.Empty(t, rest)

			if !answer.Close {
				_, err = io.WriteString(conn, request)
				require.NoError(t, err)
				s.next().ok("again")
				next, err := http.ReadResponse(from, nil)
				require.NoError(t, err)
				defer next.Body.Close()
				assert.NoError(t, iotest.TestReader(next.Body, []byte("again")))
			}
		})
	}
}

func TestAStreamWhoseClientLeavesIsNotContinued(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	conn := s.dial("POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n")
	c := s.next()
	c.stream("data: {}\n\n")
	_, err := conn.Read(make([]byte, 1))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	s.await("the stream is given up", func(a Activity) bool {
		c.stream("data: {}\n\n")
		return a.Abandoned == 1 && a.InFlight == 0
	})
	assert.Empty(t, s.Activity().Cut)
	assert.Empty(t, s.calls)
}

func TestChunksAreFramedAndReadAsNetHTTPDoes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		chunks := rapid.SliceOf(rapid.SliceOfN(rapid.SampledFrom([]byte("0aF\r\n")), 1, 300)).Draw(t, "chunks")
		var ours []byte
		var theirs bytes.Buffer
		for _, chunk := range chunks {
			ours = appendChunk(ours, chunk)
			_, _ = httputil.NewChunkedWriter(&theirs).Write(chunk)
		}
		require.Equal(t, theirs.String(), string(ours))

		const end = "0\r\n"
		wire := string(ours) + end
		cut := rapid.OneOf(rapid.Just(len(wire)), rapid.IntRange(0, len(wire))).Draw(t, "cut")
		pace := rapid.SampledFrom([]func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}).Draw(t, "pace")
		want, wantErr := io.ReadAll(httputil.NewChunkedReader(strings.NewReader(wire[:cut])))
		got, err := io.ReadAll(&chunkReader{from: pace(strings.NewReader(wire[:cut]))})
		require.Equal(t, string(want), string(got))
		require.Equal(t, wantErr, err)
	})
}

func TestAMalformedChunkIsAnError(t *testing.T) {
	t.Parallel()
	for _, wire := range []string{"x\r\n", "1\r\nab\r\n", fmt.Sprintf("%x\r\n", 1<<62)} {
		_, err := io.ReadAll(&chunkReader{from: strings.NewReader(wire)})
		assert.ErrorIs(t, err, errBadChunk, "%q", wire)
	}
}
