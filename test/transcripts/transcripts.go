// Package transcripts holds recorded output of real llama-server builds, for tests.
//
// A file is named after the build that printed it and what was done to it. The CUDA builds ran on the
// simulated driver. Each is standard error cut to 60 lines: the end, and earlier errors and buffer sizes.
package transcripts

import (
	"embed"
	"strings"
)

//go:embed testdata/*.log
var files embed.FS

// Names returns the name of every transcript, such as "cuda-b7880-oom-kv".
func Names() []string {
	entries, err := files.ReadDir("testdata")
	if err != nil {
		panic(err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".log")
	}
	return names
}

// Read returns a transcript. It panics on a name that is not among Names.
func Read(name string) []byte {
	log, err := files.ReadFile("testdata/" + name + ".log")
	if err != nil {
		panic(err)
	}
	return log
}
