package gateway

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	"llama-warden/internal/llamaapi"
)

// A router passes requests on to one child for each model, and outlives them.
var (
	errModelDied   = errors.New("the router lost its connection to the model")
	errModelAbsent = errors.New("the router cannot connect to the model")
)

// routerError matches what a router appends to an answer, whatever its status,
// when the child fails it. No JSON value and no whole event ends like that.
var routerError = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`proxy error: ([A-Za-z ]+)\z`) })

// routerFailure returns the failure that the end of an answer admits to, if any.
func routerFailure(tail []byte) error {
	switch excuse := routerError().FindSubmatch(tail); {
	case excuse == nil:
		return nil
	case string(excuse[1]) == "Could not establish connection":
		return errModelAbsent
	}
	return errModelDied
}

// awaitRouter gives a router time to notice that a child has died, after which
// the next request makes it load the model again.
func awaitRouter(ctx context.Context, try int) {
	select {
	case <-time.After(time.Duration(try) * routerPause):
	case <-ctx.Done():
	}
}

// routerStuck reports whether a router that keeps failing to connect to a model has
// no reason to. Older ones never notice a dead child, and must be replaced.
func routerStuck(ctx context.Context, router *llamaapi.Client) bool {
	loading, err := router.LoadsAModel(ctx)
	return err == nil && !loading
}
