package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"llama-warden/internal/llamaapi"
)

// maxUnrestorable bounds the list of what a restart will lose.
const maxUnrestorable = 256

// carried is the state that clients gave the server through its API.
type carried struct {
	mu           sync.Mutex
	adapters     []llamaapi.Adapter // nil until a client sets scales
	unrestorable map[string]bool    // what cannot be carried over, in words
	orphaned     bool               // the server that had all this is gone
}

// note records the effect of a request that the server has just accepted.
func (c *carried) note(ctx context.Context, server *llamaapi.Client, endpoint string, query url.Values) error {
	if endpoint == llamaapi.AdaptersPath {
		// The server's own list has the paths, which outlast a change of flags.
		adapters, err := server.Adapters(ctx)
		if err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.adapters = adapters
		return nil
	}
	what, exists := describeEffect(endpoint, query)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !exists {
		delete(c.unrestorable, what)
	} else if len(c.unrestorable) < maxUnrestorable {
		if c.unrestorable == nil {
			c.unrestorable = map[string]bool{}
		}
		c.unrestorable[what] = true
	}
	return nil
}

// describeEffect names the state that a request made or unmade, if any.
func describeEffect(endpoint string, query url.Values) (what string, exists bool) {
	if endpoint == "/props" {
		return "properties set through /props", true
	}
	slot, err := strconv.Atoi(strings.TrimPrefix(endpoint, "/slots/"))
	if action := query.Get("action"); err == nil && (action == "restore" || action == "erase") {
		return fmt.Sprintf("the cache restored into slot %d", slot), action == "restore"
	}
	return "", false
}

func (c *carried) orphan() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.orphaned = true
}

// restore gives a new server what can be carried over, and names the rest.
// No request is in flight, so holding the lock meanwhile delays nobody.
func (c *carried) restore(ctx context.Context, server *llamaapi.Client) (lost []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.orphaned {
		return nil, nil
	}
	if len(c.adapters) > 0 {
		if lost, err = c.restoreScales(ctx, server); err != nil {
			return nil, fmt.Errorf("applying LoRA scales again: %w", err)
		}
	}
	lost = append(lost, slices.Sorted(maps.Keys(c.unrestorable))...)
	c.unrestorable, c.orphaned = nil, false
	return lost, nil
}

func (c *carried) restoreScales(ctx context.Context, server *llamaapi.Client) (lost []string, err error) {
	present, err := server.Adapters(ctx)
	gone := rescale(present, c.adapters)
	if err == nil {
		err = server.SetAdapters(ctx, present)
	}
	if _, declined := errors.AsType[*llamaapi.StatusError](err); declined {
		c.adapters = nil
		return []string{"the LoRA scales"}, nil
	} else if err != nil {
		return nil, err
	}
	c.adapters = present
	for _, a := range gone {
		lost = append(lost, fmt.Sprintf("the scale of LoRA adapter %q, which is no longer loaded", a.Path))
	}
	return lost, nil
}

// rescale gives the present adapters the scales that they had before, and
// returns the earlier ones that are no longer there.
func rescale(present, earlier []llamaapi.Adapter) (gone []llamaapi.Adapter) {
	gone = slices.Clone(earlier)
	for i := range present {
		if at := slices.IndexFunc(gone, func(a llamaapi.Adapter) bool { return a.Path == present[i].Path }); at >= 0 {
			present[i].Scale = gone[at].Scale
			gone = slices.Delete(gone, at, at+1)
		}
	}
	return gone
}
