package resume

import "context"

// chat is the codec of /v1/chat/completions.
type chat struct{}

const toolCall = "choices.0.delta.tool_calls.0."

var callHead = []string{toolCall + "id", toolCall + "type", toolCall + "function.name"}

func (chat) read(d document) meaning {
	m, choice := meaning{id: d.get("id").Str}, d.get("choices.0")
	if !choice.Exists() {
		m.choice, m.mark, m.closing, m.last = sameChoice, "usage", true, true
		return m
	}
	m.choice = int(choice.Get("index").Int())
	switch delta := choice.Get("delta"); {
	case choice.Get("finish_reason").Str != "":
		m.mark, m.closing, m.last = "finish", true, d.has("timings") // or else they come with the usage
		return m
	case delta.Get("content").Str != "":
		m.textPath = "choices.0.delta.content"
	case delta.Get("reasoning_content").Str != "":
		m.kind, m.textPath = reasoning, "choices.0.delta.reasoning_content"
	case delta.Get("role").Exists():
		m.mark, m.opening = "role", true
		return m
	default:
		m.kind, m.textPath = arguments, toolCall+"function.arguments"
		if tool := d.get(toolCall + "function.name").Str; tool != "" {
			m.mark, m.call = opensCall, call{tool: tool, id: d.get(toolCall + "id").Str, paths: callHead}
		}
	}
	m.text = d.get(m.textPath).Str
	return m
}

func (chat) terms(request document) terms { return usualTerms(request, doneEvent) }

func (c chat) extend(ctx context.Context, at cut) (extension, error) { return extendTurn(ctx, c, at) }

func (chat) correct(out []byte, e event, _ meaning, c *Continuation) ([]byte, error) {
	e.data = c.extension.correctOpenAI(e.data)
	return e.appendTo(out), nil
}

func (chat) sample(request document) document {
	return document(`{"messages":[`+sampleQuestion+`]}`).withFieldsOf(request, templateFields...)
}

func (chat) templateSettings(request document) document {
	return document(`{}`).withFieldsOf(request, templateFields...)
}

func (chat) cutTurn(request document) (document, *turn, error) {
	return cutLastMessage(request)
}

func (chat) withTurn(request document, t turn) document {
	message := set(document(`{"role":"assistant"}`), "content", t.content)
	if t.reasoning != "" {
		message = set(message, "reasoning_content", t.reasoning)
	}
	return request.withJSON("messages.-1", string(message))
}
