package resume

import (
	"strings"
	"time"
)

// An extension is a request whose prompt ends with what the client has, and how its answer differs for that.
type extension struct {
	endpoint string
	request  document

	skipped   map[part]int // bytes that the server will not send again
	steps     int32        // and the tokens that the stream had counted by then
	preamble  string       // markup that it sends before the content, by mistake
	generated int          // tokens of the answer that are now in the prompt
	prompt    int          // by which the prompt has grown
	suffix    string       // with which it now ends
	spent     time.Duration

	limit int // of the whole answer, or 0
	// spare is true if the answer had reached its limit. One more token is asked for, to get the closing events.
	spare bool
	// finished is true if the client has all the text, so that only the closing events are wanted.
	finished bool
}

// lowerLimit takes what has been generated off the request's limit.
func (e *extension) lowerLimit(t terms, serverLimit int) {
	for _, field := range t.limits {
		if limit := int(e.request.get(field).Int()); limit > 0 {
			e.request = set(e.request, field, max(limit-e.generated, 1))
			if e.limit == 0 {
				e.limit = limit
			}
		}
	}
	typed := e.limit > 0
	if !typed {
		if e.limit = t.defaultLimit; e.limit == 0 {
			e.limit = serverLimit
		}
	}
	if e.spare = e.limit > 0 && e.generated >= e.limit; e.spare {
		e.generated = e.limit - 1
	}
	if e.spare || !typed && e.limit > 0 {
		e.request = set(e.request, t.limits[0], e.limit-e.generated)
	}
}

func add(d document, path string, n int) document {
	return update(d, path, max(int(d.get(path).Int())+n, 0))
}

// usageFields are what an API calls its counts of tokens.
type usageFields struct{ input, cached, output, total string }

var openAIUsage = usageFields{"usage.prompt_tokens", "usage.prompt_tokens_details.cached_tokens", "usage.completion_tokens", "usage.total_tokens"}

// correctUsage moves the tokens that were sent before the cut from the prompt to the answer.
func (e *extension) correctUsage(d document, f usageFields) document {
	if !d.has(f.output) {
		return d
	}
	d = add(add(add(d, f.input, -e.prompt), f.output, e.generated), f.total, e.generated-e.prompt)
	return update(d, f.cached, int(min(d.get(f.cached).Int(), d.get(f.input).Int())))
}

// correctTimings does the same for llama-server's timings, which lie under a prefix.
func (e *extension) correctTimings(d document, prefix string) document {
	at := prefix + "timings."
	if !d.has(at + "predicted_n") {
		return d
	}
	read, cached := int(d.get(at+"prompt_n").Int()), int(d.get(at+"cache_n").Int())
	prompt := max(read+cached-e.prompt, 1)
	cached = min(cached, prompt-1)
	d = update(update(d, at+"cache_n", cached), at+"prompt_n", prompt-cached)
	d = update(d, at+"prompt_ms", d.get(at+"prompt_ms").Float()*float64(prompt-cached)/float64(max(read, 1)))

	tokens := int(d.get(at+"predicted_n").Int()) + e.generated
	ms := d.get(at+"predicted_ms").Float() + max(e.spent, time.Microsecond).Seconds()*1000
	d = update(update(d, at+"predicted_n", tokens), at+"predicted_ms", ms)
	return update(update(d, at+"predicted_per_token_ms", ms/float64(max(tokens, 1))), at+"predicted_per_second", 1000*float64(tokens)/ms)
}

// correctNative corrects llama-server's own form of an event, which other APIs carry under a prefix.
func (e *extension) correctNative(d document, prefix string) document {
	d = add(add(d, prefix+"tokens_predicted", e.generated), prefix+"tokens_evaluated", -e.prompt)
	if e.spare {
		d = add(d, prefix+"tokens_cached", -1)
	}
	d = update(d, prefix+"prompt", strings.TrimSuffix(d.get(prefix+"prompt").Str, e.suffix))
	if e.limit > 0 {
		for _, field := range []string{".n_predict", ".max_tokens", "/n_predict", "/max_tokens"} { // response_fields has the slash
			d = update(d, prefix+"generation_settings"+field, e.limit)
		}
	}
	return e.correctTimings(d, prefix)
}

// correctOpenAI corrects a chunk of a chat or a completion.
func (e *extension) correctOpenAI(d document) document {
	return e.correctNative(e.correctTimings(e.correctUsage(d, openAIUsage), ""), verbose)
}

const verbose = "__verbose."
