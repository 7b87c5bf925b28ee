package resume

import "context"

// A codec is one streaming API.
type codec interface {
	read(data document) meaning
	// terms says what a request asks of the server.
	terms(request document) terms
	// extend makes the request that goes on where the answer was cut, or fails with ErrUnsupported.
	extend(ctx context.Context, c cut) (extension, error)
	// correct appends to out an event of that request as it would have been without the cut.
	correct(out []byte, e event, m meaning, c *Continuation) ([]byte, error)
}

var codecs = map[string]codec{
	"/completion":          completion{},
	"/completions":         completion{},
	"/infill":              completion{infill: true},
	"/v1/completions":      completion{openAI: true},
	"/chat/completions":    chat{},
	"/v1/chat/completions": chat{},
	"/api/chat":            chat{},
	"/responses":           responses{},
	"/v1/responses":        responses{},
	"/v1/messages":         messages{},
}

// terms is what matters here of a request.
type terms struct {
	choices int
	seeded  bool // it may name a seed
	// limits are the fields that limit the answer's tokens, the strongest first. Without one, it is defaultLimit, or
	// else the server's.
	limits       []string
	defaultLimit int
	stops        string // the field of stop strings
	farewell     string // what follows the last event
}

func usualTerms(request document, farewell string) terms {
	return terms{
		choices: int(max(request.get("n_cmpl").Int(), request.get("n").Int(), 1)), seeded: true,
		limits: []string{"n_predict", "max_completion_tokens", "max_output_tokens", "max_tokens"}, stops: "stop", farewell: farewell,
	}
}
