package gateway

import (
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Models is a router's models. Package router has the real ones. A name may be an alias.
//
// The gateway's own backend is then llama-server's router, which loads nothing. It gets the requests that name no
// known model, so the web UI, downloads and the words of every refusal are that build's own.
type Models interface {
	// Enter waits until the model is loaded, and keeps it so until leave is called. It fails with one of the errors
	// below, ctx's, or the reason that the model cannot serve.
	Enter(ctx context.Context, name string, v Visit) (b *Backend, leave func(), err error)
	// Load fails with ErrUnknownModel, ErrRunning or ErrStopping.
	Load(name string) error
	// Unload reports whether the model was running.
	Unload(name string) bool
	// Running returns the backends of the models that serve.
	Running() []*Backend

	// Reload reads the presets again.
	Reload(ctx context.Context)
	// List takes the router's answer to /models, and returns it with the true statuses.
	List(listing []byte) []byte
	// Subscribe returns the events of /models/sse until ctx ends, or nil if the build has none.
	Subscribe(ctx context.Context) <-chan []byte
}

// A Visit is what a request wants of a model.
type Visit struct {
	Autoload bool
	Uses     bool // and does not merely look at it
}

// Why a model cannot be entered or loaded.
var (
	ErrUnknownModel error = errNotFound
	ErrNotLoaded    error = errNotLoaded
	ErrRunning      error = errRunning
	ErrQueueFull    error = errQueueFull
	ErrStopping     error = errStopping
)

// modelPages are the GET routes that take a model.
var modelPages = []string{"/props", "/slots", "/metrics", "/lora-adapters"}

func (x *exchange) serveRouter() {
	if x.gate.presentPhase() == loading || !strings.HasPrefix(x.request.URL.Path, x.front.prefix) {
		x.forward()
		return
	}
	method := strings.Replace(x.request.Method, http.MethodHead, http.MethodGet, 1)
	switch method + " " + x.endpoint {
	case "GET /models", "GET /v1/models":
		if x.request.URL.Query().Get("reload") != "" {
			x.models.Reload(x.request.Context())
		}
		x.edit = x.models.List
		x.forward()
	case "POST /models/load":
		x.load()
	case "POST /models/unload":
		x.unload()
	case "GET /models/sse":
		x.subscribe()
	case "POST /v1/streams/lookup":
		x.lookUpStreams()
	case "GET /v1/stream", "DELETE /v1/stream":
		x.followStream()
	case "POST /models", "POST /tools", "POST /cors-proxy":
		x.forward()
	default:
		x.serveModel(method)
	}
}

func (x *exchange) serveModel(method string) {
	query, name := x.request.URL.Query(), ""
	switch {
	case method == http.MethodPost:
		name = x.modelInBody()
	case method == http.MethodGet && slices.Contains(modelPages, x.endpoint):
		name = query.Get("model")
	}
	visit := Visit{Autoload: x.front.autoload, Uses: method == http.MethodPost}
	if asked := query.Get("autoload"); asked != "" {
		visit.Autoload = asked == "true" || asked == "1"
	}
	ctx := x.request.Context()
	backend, leave, err := x.models.Enter(ctx, name, visit)
	switch refusal, worded := errors.AsType[*apiError](err); {
	case err == nil:
		defer leave()
		x.Backend = backend
		x.forward()
	case errors.Is(err, ErrUnknownModel):
		if x.ticket.kind == inference {
			x.ticket.kind = lookup // the router only refuses it
		}
		if x.endpoint == "/props" {
			x.edit = x.withTrueAutoload
		}
		x.forward()
	case worded:
		x.fail(refusal)
	case ctx.Err() != nil:
		hangUp()
	default:
		x.fail(errModelFailed(name, err.Error()))
	}
}

func (x *exchange) withTrueAutoload(props []byte) []byte {
	if gjson.GetBytes(props, "models_autoload").Exists() {
		props, _ = sjson.SetBytes(props, "models_autoload", x.front.autoload) // the path is sound
	}
	return props
}

// withoutAutoload keeps a client from making the router itself load a model.
func withoutAutoload(u *url.URL) *url.URL {
	query := u.Query()
	if !query.Has("autoload") {
		return u
	}
	query.Del("autoload")
	without := *u
	without.RawQuery = query.Encode()
	return &without
}

// modelInBody is empty if the body names none.
func (x *exchange) modelInBody() (name string) {
	if kind := x.request.Header.Get("Content-Type"); strings.HasPrefix(kind, "multipart/") {
		return modelInForm(x.body.stored(), kind)
	}
	_ = x.withBody(x.request.Context(), func(body []byte) error { // one that cannot be read names none
		name = gjson.GetBytes(body, "model").Str
		return nil
	})
	return name
}

func modelInForm(body io.Reader, contentType string) string {
	_, parameters, _ := mime.ParseMediaType(contentType)
	for form := multipart.NewReader(body, parameters["boundary"]); ; {
		field, err := form.NextPart()
		if err != nil {
			return ""
		}
		if field.FormName() == "model" {
			name, _ := io.ReadAll(io.LimitReader(field, smallBody))
			return string(name)
		}
	}
}

const success = `{"success":true}`

// load is never passed on, since the router might know a model that the warden has yet to hear of.
func (x *exchange) load() {
	if refusal, refused := errors.AsType[*apiError](x.models.Load(x.modelInBody())); refused {
		x.fail(refusal)
	} else {
		x.answer(success)
	}
}

func (x *exchange) unload() {
	if x.models.Unload(x.modelInBody()) {
		x.answer(success)
	} else {
		x.forward() // it may be a download
	}
}

func (x *exchange) subscribe() {
	events := x.models.Subscribe(x.request.Context())
	if events == nil {
		x.forward()
		return
	}
	x.front.addServerHeaders(x.client.w, x.request)
	x.client.w.Header().Set("Content-Type", "text/event-stream")
	x.client.status = http.StatusOK
	x.client.flush()
	for event := range events {
		_, _ = x.client.Write(event) // a failure ends the subscription
	}
}
