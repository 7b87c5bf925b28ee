package resume

import (
	"context"
	"fmt"
)

// messages is the codec of /v1/messages.
type messages struct{}

const (
	opensThinking mark = "thinking"
	opensText     mark = "text"
	closesBlock   mark = "content_block_stop"
)

func (messages) read(d document) (m meaning) {
	switch name, block := d.get("type").Str, d.get("content_block.type").Str; {
	case block == "tool_use":
		m.mark, m.call = opensCall, call{tool: d.get("content_block.name").Str, id: d.get("content_block.id").Str}
		m.kind = arguments
	case block == "thinking":
		m.mark, m.kind = opensThinking, reasoning
	case block != "":
		m.mark = opensText
	case name == "ping":
		m.aside = true
	case name != "content_block_delta":
		m.mark, m.id = mark(name), d.get("message.id").Str
		m.opening, m.closing, m.last = name == "message_start", name != "message_start", name == "message_stop"
	case d.has("delta.text"):
		m.textPath = "delta.text"
	case d.has("delta.thinking"):
		m.kind, m.textPath = reasoning, "delta.thinking"
	case d.has("delta.partial_json"):
		m.kind, m.textPath = arguments, "delta.partial_json"
	default: // llama-server signs the thinking, and closes every block, at the very end
		m.mark, m.closing = "signature", true
	}
	if m.textPath != "" {
		m.text = d.get(m.textPath).Str
	}
	return m
}

func (messages) terms(document) terms {
	return terms{choices: 1, limits: []string{"max_tokens"}, defaultLimit: 4096, stops: "stop_sequences"}
}

func (m messages) extend(ctx context.Context, at cut) (extension, error) {
	return extendTurn(ctx, m, at)
}

// correct also numbers and closes the blocks. A server may not know of those that were in its prompt.
func (messages) correct(out []byte, e event, m meaning, c *Continuation) ([]byte, error) {
	sent := c.cursor(0)
	thinking, text, closed := sent.marks[opensThinking], sent.marks[opensText], sent.marks[closesBlock]
	switch {
	case m.mark == closesBlock:
		e.data = update(e.data, "index", closed)
	case m.mark == "message_delta":
		for index := closed; index < thinking+text+len(sent.calls); index++ {
			out = fmt.Appendf(out, "event: %s\n"+dataField+`{"type":"%[1]s","index":%d}`+eventEnd, closesBlock, index)
		}
		e.data = add(e.data, "usage.output_tokens", c.extension.generated)
	case m.closing:
	case m.kind == content:
		e.data = update(e.data, "index", thinking)
	case m.kind == arguments:
		e.data = update(e.data, "index", thinking+text+sent.seen[opensCall]-1)
	}
	return e.appendTo(out), nil
}

func (m messages) sample(request document) document {
	return m.templateSettings(request).withJSON("messages", "["+sampleQuestion+"]")
}

func (messages) templateSettings(request document) document {
	return document(`{}`).withFieldsOf(request, "chat_template_kwargs")
}

func (messages) cutTurn(request document) (document, *turn, error) { return cutLastMessage(request) }

func (messages) withTurn(request document, t turn) document {
	message := document(`{"role":"assistant","content":[]}`)
	if t.reasoning != "" {
		message = message.withJSON("content.-1", string(set(document(`{"type":"thinking","signature":""}`), "thinking", t.reasoning)))
	}
	if t.content != "" {
		message = message.withJSON("content.-1", string(set(document(`{"type":"text"}`), "text", t.content)))
	}
	return request.withJSON("messages.-1", string(message))
}
