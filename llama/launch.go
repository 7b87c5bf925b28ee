package llama

import (
	"reflect"
	"slices"
)

// Launch is one way to start llama-server, and what it means to that build.
type Launch struct {
	Args, Env []string // Args is without the program's name
	Build     Build
	Spec      Spec
	Service   Service
	Unlisted  []string // flags that the build's help does not list; the server will judge them

	// What Parse read from files, so that editing a launch touches no disk.
	config []setting
	files  configuredFiles
}

// Same reports whether two launches start the same server.
func (l Launch) Same(other Launch) bool {
	return l.Build.ID == other.Build.ID && slices.Equal(l.Args, other.Args) && l.files.equal(other.files) &&
		reflect.DeepEqual(l.Service, other.Service) && reflect.DeepEqual(l.Spec, other.Spec)
}

// Service is how a launch presents itself to clients.
type Service struct {
	Hosts           []string // newer builds take several
	Port            int
	ReusePort       bool
	APIPrefix       string
	HealthRoute     string   // a second name for /health
	APIKeys         []string // with those from key files
	TLSCert, TLSKey string

	ToolsNeedKey bool   // see CheckExposure
	Origins      string // that CORS allows, between commas, or "localhost"; empty for any
	ChecksHost   bool   // on loopback, a request's Host must name loopback or one of them

	Router          bool    // no model: it starts other servers on demand
	Slots, Metrics  bool    // whether these endpoints are served
	Sleeps          bool    // it frees its memory when idle
	RaisedVerbosity bool    // Private made it log more than the user asked for
	LogsDisabled    bool    // or set too low to show progress
	HTTPThreads     int     // as typed; 0 if unset
	Threads         Threads // set by Private

	Generation Generation
	Hub        Hub
	Models     Models // of a router
}

// Hub is how a server downloads.
type Hub struct {
	Token   string
	Offline bool
}

// Generation is what a server applies to the requests that do not say otherwise.
type Generation struct {
	Limit       int  // of tokens; none unless positive
	Constrained bool // by a grammar or a schema
}

// Threads is how many requests a private server can be given at once, and still answer the warden.
type Threads struct{ Inference, Other int }
