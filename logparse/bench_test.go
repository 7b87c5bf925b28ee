package logparse

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"llama-warden/test/transcripts"
)

// BenchmarkSummarise measures the whole path of a server's output: lines, events and the summary.
func BenchmarkSummarise(b *testing.B) {
	var recorded, anchors, windows []byte
	for _, name := range transcripts.Names() {
		recorded = append(recorded, transcripts.Read(name)...)
	}
	for _, r := range loadIndex().rows {
		anchors = append(anchors, r.anchor...)
		windows = append(windows, r.anchor[r.end-window:r.end]...)
	}
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)

	for _, input := range []struct {
		name string
		unit []byte
	}{
		{"recorded", recorded},
		{"noise", noise},
		{"no-newline", []byte("x")},
		{"every-anchor", append(anchors, '\n')},
		{"every-window", append(windows, '\n')},
		{"near-misses", []byte(strings.Repeat("failed to allocate CUDA0 buffer of ", 8) + "\n")},
		{"open-gaps", []byte(strings.Repeat("using device CUDA0 (", 12) + "\n")},
		{"forged-failures", []byte("alloc_tensor_range: failed to allocate CUDA0 buffer of size 4617396480\n")},
		{"short-lines", []byte("1234567\n")},
		{"shortest-events", []byte("SIGSEGV\n")},
	} {
		b.Run(input.name, func(b *testing.B) {
			log := bytes.Repeat(input.unit, 4<<20/len(input.unit))
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				summarise(b, log)
			}
		})
	}
}
