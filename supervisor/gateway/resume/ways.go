package resume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"llama-warden/internal/llamaapi"
)

var (
	// ErrUnsupported means that this server cannot extend this answer.
	ErrUnsupported = errors.New("the answer cannot be extended")
	// ErrDiverged means that what the server now generates does not go with what the client has.
	ErrDiverged = errors.New("the new answer differs from what was sent")
	// ErrTooLong means that a continued answer outgrew MaxKept.
	ErrTooLong = errors.New("the answer is too long to keep")
)

// A Way is how a cut answer goes on.
type Way int

const (
	// Regenerate sends the request again, and matches the new answer with what was sent. Where it matches, the result
	// is exactly the uncut one.
	Regenerate Way = iota
	// Extend has the server read what was sent as part of the prompt.
	Extend
)

const (
	// worthRepeating is how long a client may be kept waiting for an exact result, while its answer is generated again.
	worthRepeating = 15 * time.Second
	// draws is how often each way is tried when sampling may match another time.
	draws = 3
)

// Ways lists what to try, in order.
func (t *Transcript) Ways(ctx context.Context, server *llamaapi.Client, request []byte) ([]Way, error) {
	t.catchUp()
	props, err := server.Props(ctx)
	if _, refused := errors.AsType[*llamaapi.StatusError](err); err != nil && !refused {
		return nil, err
	}
	switch body := bodyOf(request); {
	case !t.hasText():
		return slices.Repeat([]Way{Regenerate}, draws), nil
	case !repeatable(body, t.codec.terms(body), props.Defaults.Sampling):
		return slices.Repeat([]Way{Extend, Regenerate}, draws), nil
	case t.Spent > worthRepeating:
		return []Way{Extend, Regenerate}, nil
	}
	return []Way{Regenerate, Extend}, nil
}

func (t *Transcript) hasText() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.choices)), (*choice).hasText)
}

// repeatable reports whether the request should get the same answer each time.
func repeatable(request document, t terms, s llamaapi.Sampling) bool {
	if request.has("temperature") {
		s.Temperature = request.get("temperature").Float()
	}
	if request.has("top_k") {
		s.TopK = request.get("top_k").Int()
	}
	if request.has("seed") && t.seeded {
		s.Seed = request.get("seed").Int()
	}
	return s.Temperature <= 0 || s.TopK == 1 || s.Seed != -1 && s.Seed != math.MaxUint32
}

// Farewell reports whether the answer lacks nothing that a server must generate, and returns the rest of it.
func (t *Transcript) Farewell(request []byte) (rest []byte, complete bool) {
	t.catchUp()
	terms, ended := t.codec.terms(bodyOf(request)), 0
	for _, c := range t.choices {
		if c.ended {
			ended++
		}
	}
	if t.failed {
		return nil, true
	}
	return []byte(terms.farewell), ended >= terms.choices
}

func bodyOf(request []byte) document {
	return bytes.TrimSpace(bytes.TrimPrefix(request, []byte("\ufeff")))
}

// Regenerated returns the continuation for the request as it was.
func (t *Transcript) Regenerated(request []byte) *Continuation {
	t.catchUp()
	return newContinuation(t, bodyOf(request), nil)
}

// A Request is for the server's API, below its prefix.
type Request struct {
	Endpoint string
	Body     []byte
}

// Extended returns a request that goes on from the cut, and the continuation for its answer. It asks the server what it
// can do, and fails with ErrUnsupported unless that is sure to be right.
func (t *Transcript) Extended(ctx context.Context, server *llamaapi.Client, request []byte) (Request, *Continuation, error) {
	t.catchUp()
	c := cut{server: server, endpoint: t.endpoint, request: bodyOf(request), sent: t.choice(0)}
	c.terms = t.codec.terms(c.request)
	if c.terms.choices > 1 {
		return Request{}, nil, unsupported("it has several choices")
	}
	if server.Service.Generation.Constrained {
		return Request{}, nil, unsupported("the server has a grammar of its own")
	}
	e, err := t.codec.extend(ctx, c)
	if refusal, refused := errors.AsType[*llamaapi.StatusError](err); refused {
		err = unsupported(refusal.Error())
	}
	if err != nil {
		return Request{}, nil, err
	}
	e.lowerLimit(c.terms, server.Service.Generation.Limit)
	extended := Request{e.endpoint, e.request}
	e.request, e.spent = nil, t.Spent
	return extended, newContinuation(t, c.request, &e), nil
}

func unsupported(reason string) error { return fmt.Errorf("%w: %s", ErrUnsupported, reason) }

// A cut is what a codec extends.
type cut struct {
	server   *llamaapi.Client
	endpoint string
	request  document
	terms    terms
	sent     *choice
}
