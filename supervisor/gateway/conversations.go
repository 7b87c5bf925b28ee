package gateway

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// This file routes llama-server's resumable streams, which name a conversation and no model. Each server answers a
// lookup for its own conversations only, so all are asked.

const lookupPath = "/v1/streams/lookup"

// streamsOf returns a model's entries for a lookup.
func (x *exchange) streamsOf(model *Backend, lookup []byte) []gjson.Result {
	ctx, cancel := context.WithTimeout(x.request.Context(), quickTimeout)
	defer cancel()
	server := model.gate.current()
	if server.Client == nil {
		return nil
	}
	answer, _ := server.Post(ctx, lookupPath, lookup) // a server that fails has lost its streams
	return gjson.ParseBytes(answer).Array()
}

func (x *exchange) lookUpStreams() {
	var found []string
	_ = x.withBody(x.request.Context(), func(body []byte) error { // one that cannot be read finds none
		for _, model := range x.models.Running() {
			for _, entry := range x.streamsOf(model, body) {
				found = append(found, entry.Raw)
			}
		}
		return nil
	})
	if len(found) == 0 {
		x.forward()
		return
	}
	x.answer("[" + strings.Join(found, ",") + "]")
}

func (x *exchange) followStream() {
	id := x.request.URL.Query().Get("conv_id")
	lookup, _ := json.Marshal(map[string][]string{"conversation_ids": {id}}) // strings always encode
	for _, model := range x.models.Running() {
		for _, entry := range x.streamsOf(model, lookup) {
			if entry.Get("conversation_id").Str == id {
				x.Backend = model
			}
		}
	}
	x.forward()
}
