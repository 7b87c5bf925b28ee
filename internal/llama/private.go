package llama

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	// spareHTTPThreads serve queued requests and probes. Older builds have a
	// fixed pool, in which every waiting request holds a thread.
	spareHTTPThreads = 64
	maxSlots         = 256 // the server refuses more
	maxSocketPath    = 107 // sockaddr_un
)

// Private returns the launch as it runs behind the warden: on a unix socket
// whose name ends in .sock, without TLS, with threads to spare, and logging
// its buffers where that shows no prompts. The result's Service still describes
// the public side. Keys that the server would misread are written out again
// beside the socket, in a file for the owner alone.
func (l Launch) Private(socket string) (Launch, error) {
	if !l.Build.Has(UnixSockets) {
		return Launch{}, fmt.Errorf("%s cannot listen on a unix socket, which llama-warden needs; use llama.cpp b%d or later",
			l.Build.Path, UnixSockets)
	}
	if len(socket) > maxSocketPath || !strings.HasSuffix(socket, ".sock") {
		return Launch{}, fmt.Errorf("the socket %s must end in .sock and be at most %d bytes long", socket, maxSocketPath)
	}
	e := l.editor()
	have, err := l.Build.interpret(e.config, e.env, e.tokens)
	if err != nil {
		return Launch{}, err
	}
	e.set("--host", socket)
	e.clear("--ssl-key-file", func(s *state) string { return s.service.TLSKey })
	e.clear("--ssl-cert-file", func(s *state) string { return s.service.TLSCert })

	if l.keyFiles.misread {
		path := socket + ".keys"
		if err := renameio.WriteFile(path, []byte(strings.Join(l.keyFiles.keys, "\n")), 0o600); err != nil {
			return Launch{}, fmt.Errorf("pass on the API keys: %w", err)
		}
		e.set("--api-key-file", path)
	}

	// A variable, unlike a flag, yields to the presets of a router's children.
	if have.service.HTTPThreads == 0 {
		l.Service.HTTPThreads = max(min(l.Spec.Slots, maxSlots)+spareHTTPThreads, runtime.NumCPU())
		e.remove("--threads-http")
		e.env = withVariable(e.env, "LLAMA_ARG_THREADS_HTTP", strconv.Itoa(l.Service.HTTPThreads))
	}

	// The warden can filter neither a log file nor the output of a router's children.
	if l.Build.hidesPromptsAtLevel4() && !have.verbosityChosen && !have.service.LogsDisabled &&
		have.logFile == "" && !have.service.Router {
		e.set("-lv", "4")
		l.Service.RaisedVerbosity = true
	}
	l.Args, l.Env = join(e.tokens), e.env
	return l, nil
}
