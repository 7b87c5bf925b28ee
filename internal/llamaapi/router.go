package llamaapi

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
)

// Models returns the server's answer to /v1/models.
func (c *Client) Models(ctx context.Context) ([]byte, error) {
	return c.call(ctx, http.MethodGet, "/v1/models", nil)
}

// FollowModels subscribes to a router's events. It calls each with the JSON of one after another, beside the caller,
// until ctx or the router ends. A build that has none fails with a *StatusError.
func (c *Client) FollowModels(ctx context.Context, each func(event []byte)) error {
	response, err := c.send(ctx, http.MethodGet, "/models/sse", nil) //nolint:bodyclose // the reader closes it
	if err != nil {
		return err
	}
	go func() {
		defer response.Body.Close()
		lines := bufio.NewScanner(response.Body)
		for lines.Buffer(nil, maxReply); lines.Scan(); {
			if event, found := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); found {
				each(event)
			}
		}
	}()
	return nil
}
