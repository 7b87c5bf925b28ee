package llamaapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
)

// Post sends a JSON body, and returns the whole answer.
func (c *Client) Post(ctx context.Context, path string, body []byte) ([]byte, error) {
	return c.call(ctx, http.MethodPost, path, body)
}

// Tokenize returns the tokens of each text, with none added at its start or end.
func (c *Client) Tokenize(ctx context.Context, texts ...string) ([][]int, error) {
	const separator = -1 // the server copies ids that stand between texts
	var request struct {
		Content []json.RawMessage `json:"content"`
	}
	for _, text := range texts {
		quoted, _ := json.Marshal(text) // strings always encode
		request.Content = append(request.Content, quoted, fmt.Append(nil, separator))
	}
	reply, err := ask[struct{ Tokens []int }](ctx, c, "/tokenize", request)
	if err != nil {
		return nil, err
	}
	each := make([][]int, len(texts))
	for i := range each {
		end := slices.Index(reply.Tokens, separator)
		if end < 0 {
			return nil, &StatusError{"/tokenize", http.StatusNotImplemented}
		}
		each[i], reply.Tokens = reply.Tokens[:end:end], reply.Tokens[end+1:]
	}
	return each, nil
}

// Detokenize returns the text of tokens, special ones included.
func (c *Client) Detokenize(ctx context.Context, tokens []int) (string, error) {
	type request struct {
		Tokens []int `json:"tokens,omitempty"`
	}
	reply, err := ask[struct{ Content string }](ctx, c, "/detokenize", request{tokens})
	return reply.Content, err
}

// ApplyTemplate returns the prompt for the body of a chat.
func (c *Client) ApplyTemplate(ctx context.Context, chat []byte) (string, error) {
	reply, err := ask[struct{ Prompt string }](ctx, c, "/apply-template", json.RawMessage(chat))
	return reply.Prompt, err
}
