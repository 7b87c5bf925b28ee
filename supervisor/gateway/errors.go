package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// apiError is an error in llama-server's format.
type apiError struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Code    int    `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

// errorBody is what carries an apiError on the wire.
type errorBody struct {
	// Clients of the Responses and Messages APIs dispatch on these.
	Type    string `json:"type,omitempty"`
	Message string `json:"message,omitempty"`

	Error *apiError `json:"error"`
}

func unavailable(message string) *apiError {
	return &apiError{message, "unavailable_error", http.StatusServiceUnavailable}
}

// In llama-server's own words.
var (
	errLoading   = unavailable("Loading model")
	errBadKey    = &apiError{"Invalid API Key", "authentication_error", http.StatusUnauthorized}
	errNotFound  = &apiError{"File Not Found", "not_found_error", http.StatusNotFound}
	errNotLoaded = &apiError{"model is not loaded", "invalid_request_error", http.StatusBadRequest}
	errRunning   = &apiError{"model is already running", "invalid_request_error", http.StatusBadRequest}
	errRebound   = &apiError{"Cross-origin request not allowed (see --cors-origins)", "permission_error", http.StatusForbidden}
)

var (
	errQueueFull     = unavailable("Too many requests are waiting for the server")
	errNoRoom        = unavailable("The server is restarting, and there is no room to hold a request of this size")
	errTimedOut      = unavailable("The server is restarting, and did not come back in time")
	errStopping      = unavailable("The server is shutting down")
	errTooManyDeaths = unavailable(fmt.Sprintf("The server stopped %d times before it could answer this request", maxDeaths))
	errCut           = unavailable("The server stopped in the middle of this answer, which is incomplete")

	errFatalRequest = &apiError{
		fmt.Sprintf("The server crashed or hung %d times while it worked on this request, so the request was given up", maxSuspicions),
		"server_error", http.StatusInternalServerError,
	}
	errNotRepeated = &apiError{
		"The server stopped before it answered. The request may have taken effect, and was not repeated",
		"server_error", http.StatusBadGateway,
	}
	errNoAnswer = &apiError{"The server keeps dropping this request without an answer", "server_error", http.StatusBadGateway}

	errBadBody  = &apiError{"The request's body was malformed, cut short or sent too slowly", "invalid_request_error", http.StatusBadRequest}
	errNotLocal = &apiError{"Without an API key, only local clients may read this page", "permission_error", http.StatusForbidden}
	errReadOnly = &apiError{"This page answers GET and HEAD only", "invalid_request_error", http.StatusMethodNotAllowed}
)

// errModelFailed begins as a router's does.
func errModelFailed(model, reason string) *apiError {
	return &apiError{fmt.Sprintf("model name=%s failed to load: %s", model, reason), "server_error", http.StatusInternalServerError}
}

const retryAfterSeconds = "5"

// write sends e as a whole response.
func (e *apiError) write(w http.ResponseWriter) {
	switch {
	case e == errFatalRequest || e == errNotRepeated:
		// OpenAI's and Anthropic's clients would otherwise send it again.
		w.Header().Set("X-Should-Retry", "false")
	case e == errReadOnly:
		w.Header().Set("Allow", "GET, HEAD")
	case e.Code == http.StatusServiceUnavailable && e != errLoading:
		w.Header().Set("Retry-After", retryAfterSeconds)
	}
	writeJSON(w, e.Code, errorBody{Error: e}.encode())
}

// event renders e as the last event of a stream.
func (e *apiError) event(named bool) []byte {
	if named {
		return fmt.Appendf(nil, "event: error\ndata: %s\n\n", errorBody{"error", e.Message, e}.encode())
	}
	return fmt.Appendf(nil, "data: %s\n\n", errorBody{Error: e}.encode())
}

func (b errorBody) encode() []byte {
	data, _ := json.Marshal(b) // strings and numbers always encode
	return data
}

// decodeError reads the error in one of the server's answers.
func decodeError(status int, data []byte) *apiError {
	var body errorBody
	if json.Unmarshal(data, &body) != nil || body.Error == nil {
		return &apiError{fmt.Sprintf("The server answered %d in place of a stream", status), "server_error", http.StatusBadGateway}
	}
	return body.Error
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that left needs no answer
}
