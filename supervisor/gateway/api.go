package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// errDeclined means that a server answered, but not as asked.
var errDeclined = errors.New("the server declined")

// api makes the gateway's own calls to a server.
type api struct {
	server *upstream
	front  *front
}

// call returns the body of an answer with status 200.
func (a api) call(ctx context.Context, method, endpoint string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://localhost", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.URL.Path = a.front.prefix + endpoint
	if len(a.front.keys) > 0 {
		req.Header.Set("Authorization", "Bearer "+a.front.keys[0])
	}
	r, err := a.server.send(ctx, req, true)
	if err != nil {
		return nil, err
	}
	defer r.finish(false)
	if r.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%w: %s", errDeclined, r.Status)
	}
	return io.ReadAll(r.Body)
}
