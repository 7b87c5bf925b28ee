package gateway

import (
	"net/http"
	"strings"
)

// A kind of request is held, replayed and drained in its own way.
type kind int

const (
	effect       kind = iota // may change something, so it is sent once; the default
	inference                // runs the model
	utility                  // works on the client's text without running the model
	lookup                   // reads the server's state
	page                     // the web UI and preflights, which may need no key
	subscription             // follows events for as long as the client likes
	tunnel                   // a WebSocket or the like, which may carry inference
	health
)

// replayable reports whether sending the request twice is harmless.
func (k kind) replayable() bool { return k != effect }

// risky reports whether the request's content could kill a server.
func (k kind) risky() bool { return k == inference || k == utility }

func (k kind) lane() lane {
	if k == inference {
		return inferenceLane
	}
	return otherLane
}

// A route is what the gateway knows of one of llama-server's endpoints.
type route struct {
	kind        kind
	public      bool // needs no key, unless there is an --api-prefix
	namedEvents bool // its streams have "event:" lines
}

var postRoutes = map[string]route{
	"/completion":              {kind: inference},
	"/completions":             {kind: inference},
	"/v1/completions":          {kind: inference},
	"/chat/completions":        {kind: inference},
	"/v1/chat/completions":     {kind: inference},
	"/api/chat":                {kind: inference},
	"/infill":                  {kind: inference},
	"/responses":               {kind: inference, namedEvents: true},
	"/v1/responses":            {kind: inference, namedEvents: true},
	"/v1/messages":             {kind: inference, namedEvents: true},
	"/audio/transcriptions":    {kind: inference},
	"/v1/audio/transcriptions": {kind: inference},
	"/tts":                     {kind: inference},
	"/v1/audio/speech":         {kind: inference},
	"/v1/systemone":            {kind: inference},
	"/embedding":               {kind: inference},
	"/embeddings":              {kind: inference},
	"/v1/embeddings":           {kind: inference},
	"/rerank":                  {kind: inference},
	"/reranking":               {kind: inference},
	"/v1/rerank":               {kind: inference},
	"/v1/reranking":            {kind: inference},

	"/tokenize":                         {kind: utility},
	"/detokenize":                       {kind: utility},
	"/apply-template":                   {kind: utility},
	"/chat/completions/input_tokens":    {kind: utility},
	"/v1/chat/completions/input_tokens": {kind: utility},
	"/responses/input_tokens":           {kind: utility},
	"/v1/responses/input_tokens":        {kind: utility},
	"/v1/messages/count_tokens":         {kind: utility},

	"/api/show":          {kind: lookup},
	"/v1/streams/lookup": {kind: lookup},
}

var getRoutes = map[string]route{
	"/health":        {kind: health, public: true},
	"/v1/health":     {kind: health, public: true},
	"/models":        {kind: lookup, public: true},
	"/v1/models":     {kind: lookup, public: true},
	"/api/tags":      {kind: lookup, public: true},
	"/props":         {kind: lookup},
	"/slots":         {kind: lookup},
	"/metrics":       {kind: lookup},
	"/lora-adapters": {kind: lookup},
	"/tools":         {kind: lookup},
	"/models/sse":    {kind: subscription},
	"/v1/stream":     {kind: subscription},
	"/cors-proxy":    {kind: effect}, // reaches another service
}

// classify finds the route of a request whose decoded path is given.
func (f *front) classify(method, path string) route {
	endpoint, under := strings.CutPrefix(path, f.prefix)
	switch method {
	case http.MethodOptions:
		return route{kind: page, public: true}
	case http.MethodGet, http.MethodHead:
		if under && endpoint == f.healthRoute && endpoint != "" {
			return route{kind: health}
		}
		r, known := getRoutes[endpoint]
		if !known || !under {
			return route{kind: page, public: true}
		}
		r.public = r.public && f.prefix == ""
		return r
	case http.MethodPost:
		if under {
			return postRoutes[endpoint]
		}
	}
	return route{kind: effect}
}
