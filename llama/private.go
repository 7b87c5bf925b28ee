package llama

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

const (
	// Every request holds an HTTP thread while it waits, so there are threads for a queue, for requests that
	// are not inference, and for the warden's questions.
	queueThreads, otherThreads, probeThreads = 64, 32, 4
	grownThreads                             = 256 // three times this stays within the 1,024 descriptors that a server often has
	maxSlots                                 = 256 // the server refuses more
	maxSocketPath                            = 107 // sockaddr_un
)

// File is something that a private launch expects to find on disk.
type File struct {
	Path    string
	Content []byte
}

// Private returns the launch as it runs behind the warden: on a unix socket
// whose name ends in .sock, without TLS, with threads to spare, and logging
// its buffers where that shows no prompts. A router loads nothing. The result's Service still describes
// the public side. It reads copies of the user's keys and configured files,
// which the caller must write beside the socket, for the owner alone.
func (l Launch) Private(socket string) (Launch, []File, error) {
	if !l.Build.Has(UnixSockets) {
		return Launch{}, nil, Invalid(fmt.Errorf("%s cannot listen on a unix socket, which llama-warden needs; use llama.cpp b%d or later",
			l.Build.Path, UnixSockets))
	}
	if len(socket) > maxSocketPath || !strings.HasSuffix(socket, ".sock") {
		return Launch{}, nil, fmt.Errorf("the socket %s must end in .sock and be at most %d bytes long", socket, maxSocketPath)
	}
	e := l.editor()
	have, err := l.Build.interpret(e.config, e.env, e.tokens)
	if err != nil {
		return Launch{}, nil, err
	}
	e.set("--host", socket)
	e.clear("--ssl-key-file", func(s *state) string { return s.service.TLSKey })
	e.clear("--ssl-cert-file", func(s *state) string { return s.service.TLSCert })

	files := e.handOverKeys(l.Service.APIKeys, socket+keysSuffix)
	for i, m := range have.mentions {
		file, kept := l.files[m.path]
		switch name := m.option.name(); {
		case !kept || name == keyFileFlag:
			continue
		case name == presetsFlag:
			file.content, _ = cutStartup(file.content)
		case l.Service.Router && !file.pipe: // each of its models reads the file for itself
			continue
		}
		path := fmt.Sprintf("%s.%d.%s", socket, i, filepath.Base(m.path))
		e.redirect(m.option, m.path, path)
		files = append(files, File{path, file.content})
	}
	if l.Service.Router {
		e.set("--models-autoload", "off")
	}

	l.Service.Threads = e.addThreads(have.service, l.Spec.Slots)

	// The warden filters neither a log file nor JSON, and a router has no buffers to show.
	if l.Build.hidesPromptsAtLevel4() && !have.verbosityChosen && !have.service.LogsDisabled &&
		have.logFile == "" && !have.jsonLog && !have.service.Router {
		e.set("-lv", "4")
		l.Service.RaisedVerbosity = true
	}
	l.Args, l.Env = join(e.tokens), e.env
	return l, files, nil
}

// addThreads gives the server at least the concurrency that it would have alone, and threads to spare.
//
// A pool that grows is not relied on: it misses requests that come in a burst, and they wait behind inference.
func (e *editor) addThreads(s Service, slots int) Threads {
	ample := max(min(slots, maxSlots)+queueThreads, runtime.NumCPU())
	threads, grows := Threads{Inference: cmp.Or(s.HTTPThreads, ample), Other: otherThreads}, e.build.Last >= int(GrowingThreadPool)
	if grows {
		threads.Inference = max(threads.Inference, ample)
	}
	if pool := strconv.Itoa(threads.Inference + threads.Other + probeThreads); s.HTTPThreads > 0 {
		e.set("--threads-http", pool)
	} else { // a variable, unlike a flag, is not passed on to a router's models
		e.remove("--threads-http")
		e.env = withVariable(e.env, "LLAMA_ARG_THREADS_HTTP", pool)
	}
	if e.build.First >= int(GrowingThreadPool) { // beyond the pool, these fare as they would without the warden
		threads.Other = grownThreads
	}
	return threads
}
