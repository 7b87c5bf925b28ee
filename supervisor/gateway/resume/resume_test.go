package resume

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pgregory.net/rapid"

	"llama-warden/test/rig"
	"llama-warden/test/zoo"
)

var (
	// The snowman takes three tokens, and " EN" may begin a stop string.
	prose    = []string{"Once", " upon", " a time", ",\nit", "\xe2", "\x98", "\x83", " said", " EN", "OUGH", " and \"left\"", " THE", " FINISH", " for", " good."}
	thoughts = []string{"<think>\nLet", " me", " see.\nIt", " is so.\n", "</think>\n\nWell"}
	toolUse  = []string{"<tool_call>\n{\"name\": ", "\"look\", \"arguments\": ", "{\"where\": \"up", " the", " hill\"}", "}\n</tool_call>"}
	object   = []string{"{\"name\": \"Ada", " Love", "lace\", ", "\"born\": 18", "15}"}

	thinks = []string{"--chat-template-file", "testdata/thinks.jinja"}
	ways   = map[string]Way{"regenerated": Regenerate, "extended": Extend}
)

const (
	question = `[{"role":"user","content":"Tell me."}]`
	schema   = `{"type":"object","properties":{"name":{"type":"string"},"born":{"type":"integer"}},"required":["name","born"]}`
	where    = `{"type":"object","properties":{"where":{"type":"string"}},"required":["where"]}`

	chatPath, responsesPath, messagesPath = "/v1/chat/completions", "/v1/responses", "/v1/messages"
)

// request is a streamed request for an endpoint, with further fields.
func request(endpoint, fields string) string {
	start := map[string]string{
		"/completion":     `"prompt":"Tell me:"`,
		"/v1/completions": `"prompt":"Tell me:"`,
		"/infill":         `"input_prefix":"Tell","input_suffix":"me."`,
		chatPath:          `"messages":` + question + `,"stream_options":{"include_usage":true}`,
		responsesPath:     `"input":"Tell me."`,
		messagesPath:      `"messages":` + question,
	}[endpoint]
	return strings.TrimSuffix(`{"stream":true,`+start+","+fields, ",") + "}"
}

type example struct{ name, endpoint, fields, shows string }

func (s server) allSame(examples []example) {
	for _, e := range examples {
		for name, way := range ways {
			s.t.Run(fmt.Sprint(e.endpoint, " ", e.name, " ", name), func(t *testing.T) {
				s.in(t).stream(e.endpoint, []byte(request(e.endpoint, e.fields))) // so that every run finds the same in the cache
				uncut := s.in(t).sameAtEveryCut(way, e.endpoint, request(e.endpoint, e.fields))
				assert.Contains(t, strings.Join(uncut, ""), e.shows)
			})
		}
	}
}

// The tiny vocabulary has no tokens for /infill, so three others stand in.
const infillTokens = "tokenizer.ggml.fim_pre_token_id=int:1,tokenizer.ggml.fim_suf_token_id=int:2,tokenizer.ggml.fim_mid_token_id=int:3"

func TestTextGoesOnAsIfUncut(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Reciter(t, prose...), "--override-kv", infillTokens)
	s.allSame([]example{
		{"plain", "/completion", ``, "☃"},
		{"limited", "/completion", `"n_predict":9`, `"stop_type":"limit"`},
		{"stopped", "/completion", `"stop":[" END"," THE FINISH"],"return_tokens":true`, `"stopping_word":" THE FINISH"`},
		{"timed", "/completion", `"timings_per_token":true`, "good."},
		{"plain", "/infill", ``, "good."},
		{"stopped", "/v1/completions", `"stop":[" END"," THE FINISH"]`, `"finish_reason":"stop"`},
		{"limited", "/v1/completions", `"max_tokens":11`, `"finish_reason":"length"`},
		{"plain", chatPath, ``, "☃"},
		{"limited", chatPath, `"max_tokens":11`, `"completion_tokens":11`},
		{"stopped", chatPath, `"stop":[" END"," THE FINISH"]`, `"finish_reason":"stop"`},
		{"plain", responsesPath, ``, "good."},
		{"limited", responsesPath, `"max_output_tokens":11`, `"output_tokens":11`},
		{"plain", messagesPath, ``, "end_turn"},
		{"limited", messagesPath, `"max_tokens":11`, "max_tokens"},
	})
}

func TestReasoningGoesOnAsIfUncut(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Reciter(t, slices.Concat(thoughts, prose[1:4])...), thinks...)
	s.allSame([]example{
		{"", chatPath, ``, `"reasoning_content":" me"`},
		{"", responsesPath, ``, "response.reasoning_text.delta"},
		{"", messagesPath, ``, "thinking_delta"},
	})
}

func TestToolCallsGoOnAsIfUncut(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Reciter(t, slices.Concat(thoughts, prose[1:3], toolUse)...), thinks...)
	s.allSame([]example{
		{"", chatPath, `"tools":[{"type":"function","function":{"name":"look","parameters":` + where + `}}]`, `"finish_reason":"tool_calls"`},
		{"", responsesPath, `"tools":[{"type":"function","name":"look","parameters":` + where + `}]`, "function_call_arguments.delta"},
		{"", messagesPath, `"tools":[{"name":"look","input_schema":` + where + `}]`, "input_json_delta"},
	})
}

func TestASchemaGoesOnAsIfUncut(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Reciter(t, object...))
	s.allSame([]example{
		{"", chatPath, `"response_format":{"type":"json_schema","json_schema":{"schema":` + schema + `}}`, "15}"},
		{"schema", "/completion", `"json_schema":` + schema, "15}"},
		{"grammar", "/completion", `"grammar":"root ::= \"{\" [^}]+ \"}\""`, "15}"},
	})
}

func TestATurnThatTheClientBeganGoesOn(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Reciter(t, prose...))
	const begun = `{"stream":true,"messages":[{"role":"user","content":"Tell me."},{"role":"assistant","content":"Once upon"}]}`
	for _, endpoint := range []string{chatPath, messagesPath} {
		s.stream(endpoint, []byte(begun))
		s.sameAtEveryCut(Extend, endpoint, begun)
	}
}

func TestOlderBuildsGoOnOrSayThatTheyCannot(t *testing.T) {
	t.Parallel()
	if rig.GivenServer() != "" {
		return
	}
	serve(t, rig.CUDA7880, rig.Reciter(t, prose...)).allSame([]example{
		{"", "/completion", ``, "☃"}, {"", chatPath, ``, "☃"}, {"", messagesPath, `"max_tokens":11`, "max_tokens"},
	})
	s := serve(t, rig.CUDA7880, rig.Reciter(t, object...))
	for endpoint, fields := range map[string]string{chatPath: `"json_schema":` + schema, "/completion": `"json_schema":` + schema} {
		uncut := s.sameAtEveryCut(Regenerate, endpoint, request(endpoint, fields))
		_, err := s.goOn(Extend, endpoint, request(endpoint, fields), uncut, 3)
		assert.ErrorIs(t, err, ErrUnsupported, "%s would start its schema again", endpoint)
	}
}

func textOf(endpoint string, events []string, choice int) string {
	answer := New(endpoint)
	answer.read([]byte(strings.Join(events, "")))
	return answer.choice(choice).text(part{kind: content})
}

// The random model shows what the reciter cannot: its next token depends on every earlier one, and on how they are split.
func TestARandomModel(t *testing.T) {
	t.Parallel()
	s := serve(t, rig.CPU9222, rig.Model(t, "tiny"))

	t.Run("ids give the same tokens", func(t *testing.T) {
		greedy := request("/completion", `"temperature":0,"n_predict":12,"cache_prompt":false`)
		s.in(t).sameAtEveryCut(Extend, "/completion", greedy)
	})
	t.Run("a sampled answer keeps its start and its limit", func(t *testing.T) {
		for _, endpoint := range []string{"/completion", "/v1/completions", chatPath, responsesPath, messagesPath} {
			sampled := request(endpoint, `"max_tokens":30`)
			uncut := s.in(t).stream(endpoint, []byte(sampled))
			got, err := s.in(t).goOn(Extend, endpoint, sampled, uncut, 10, 20)
			require.NoError(t, err, endpoint)
			assert.Equal(t, uncut[:10], got[:10], endpoint)
			assert.InDelta(t, len(uncut), len(got), 2, endpoint)
			assert.Regexp(t, `"(tokens_predicted|completion_tokens|output_tokens)":30\b`, strings.Join(got[len(got)-2:], ""), endpoint)
		}
	})
	t.Run("another answer is never joined on", func(t *testing.T) {
		for _, endpoint := range []string{"/completion", "/v1/completions", chatPath, responsesPath, messagesPath} {
			sampled := request(endpoint, `"max_tokens":30,"temperature":2`)
			uncut := s.in(t).stream(endpoint, []byte(sampled))
			got, err := s.in(t).goOn(Regenerate, endpoint, sampled, uncut, 20)
			require.ErrorIs(t, err, ErrDiverged, endpoint)
			assert.Equal(t, uncut[:20], got, endpoint)
		}
	})
	t.Run("a schema holds across the cut", func(t *testing.T) {
		const words = `{"type":"array","items":{"enum":["red","green","blue"]},"minItems":6,"maxItems":6}`
		for _, endpoint := range []string{"/completion", chatPath} {
			constrained := request(endpoint, `"json_schema":`+words)
			uncut := s.in(t).stream(endpoint, []byte(constrained))
			for cut := 2; cut < len(uncut); cut += 7 {
				got, err := s.in(t).goOn(Extend, endpoint, constrained, uncut, cut)
				require.NoError(t, err, endpoint)
				var colours []string
				require.NoError(t, json.Unmarshal([]byte(textOf(endpoint, got, 0)), &colours), textOf(endpoint, got, 0))
				assert.Len(t, colours, 6)
			}
		}
	})
	t.Run("a schema's finished value gets its ending", func(t *testing.T) {
		const answer = `["red"]  `
		constrained := request(chatPath, `"json_schema":{"type":"array","items":{"const":"red"},"minItems":1,"maxItems":1}`)
		opening := s.in(t).stream(chatPath, []byte(constrained))[0]
		text := dataField + string(set(document(`{"choices":[{"index":0,"delta":{}}]}`), "choices.0.delta.content", answer)) + eventEnd
		got, err := s.in(t).goOn(Extend, chatPath, constrained, []string{opening, text}, 2)
		require.NoError(t, err)
		assert.Equal(t, answer, textOf(chatPath, got, 0))
		assert.Contains(t, got[2], `"finish_reason":"stop"`)
		assert.Equal(t, doneEvent, got[len(got)-1])
	})
	t.Run("several choices are generated again", func(t *testing.T) {
		two := request(chatPath, `"n":2,"temperature":0,"max_tokens":6`)
		uncut := s.in(t).stream(chatPath, []byte(two))
		for cut := 1; cut < len(uncut); cut++ {
			got, err := s.in(t).goOn(Regenerate, chatPath, two, uncut, cut)
			require.NoError(t, err)
			assert.Len(t, got, len(uncut))
			for choice := range 2 {
				assert.Equal(t, textOf(chatPath, uncut, choice), textOf(chatPath, got, choice))
			}
		}
		_, err := s.in(t).goOn(Extend, chatPath, two, uncut, 6)
		assert.ErrorIs(t, err, ErrUnsupported)
	})
	t.Run("the exact way comes first while it is quick", func(t *testing.T) {
		sent := New(chatPath)
		sent.Record([]byte(strings.Join(s.in(t).stream(chatPath, []byte(request(chatPath, `"max_tokens":5`)))[:3], "")))
		first := func(fields string) Way {
			ways, err := sent.Ways(t.Context(), s.Client, []byte(request(chatPath, fields)))
			require.NoError(t, err)
			return ways[0]
		}
		assert.Equal(t, []Way{Extend, Regenerate, Regenerate}, []Way{first(``), first(`"temperature":0`), first(`"seed":7`)})
		sent.Spent = time.Minute
		assert.Equal(t, Extend, first(`"temperature":0`))
	})
}

func TestSentencePieceGainsNoSpaces(t *testing.T) {
	t.Parallel()
	spec, err := zoo.Load("tiny")
	require.NoError(t, err)
	spec.Vocab = &zoo.Vocab{Model: "llama", Size: spec.Vocab.Size}
	model, err := spec.Write(filepath.Join(t.TempDir(), "tiny.gguf"), zoo.Options{Random: true})
	require.NoError(t, err)
	s := serve(t, rig.CPU9222, model)

	texts := []string{"ta", " ta", "☃", "\n"}
	found, err := tokenizeMidText(t.Context(), s.Client, texts)
	require.NoError(t, err)
	for _, text := range texts {
		assert.NoError(t, checkSpelling(t.Context(), s.Client, found[text], text), text)
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	t.Parallel()
	sent := New("/completion")
	event := fmt.Appendf(nil, `data: {"content":%q,"stop":false}`+eventEnd, strings.Repeat("x", 1<<20))
	for range MaxKept>>20 - 1 {
		sent.Record(event)
	}
	require.False(t, sent.Overflowed())
	for range 3 {
		sent.Record(event)
	}
	assert.True(t, sent.Overflowed())
	assert.Empty(t, sent.choices)
}

// However two servers cut the same text into events, the client gets each character once.
func TestTextComesOutOnce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := []rune(rapid.StringOfN(rapid.RuneFrom([]rune("ab \n\"\\☃")), 1, 30, -1).Draw(t, "text"))
		chunked := func(text []rune) (events []string) {
			for len(text) > 0 {
				n := rapid.IntRange(1, len(text)).Draw(t, "length")
				chunk := set(document(`{"choices":[{"index":0,"delta":{}}]}`), "choices.0.delta.content", string(text[:n]))
				events, text = append(events, dataField+string(chunk)+eventEnd), text[n:]
			}
			return events
		}
		got := chunked(text[:rapid.IntRange(0, len(text)).Draw(t, "cut")])
		sent := New(chatPath)
		sent.Record([]byte(strings.Join(got, "")))
		passed, err := sent.Regenerated(nil).Pass([]byte(strings.Join(chunked(text), "")))
		require.NoError(t, err)
		require.Equal(t, string(text), textOf(chatPath, append(got, string(passed)), 0))
	})
}

func FuzzContinuation(f *testing.F) {
	f.Add(`data: {"choices":[{"delta":{"tool_calls":[{"id":"a","function":{"name":"b","arguments":"{"}}]}}]}`, `data: {"type":"message_delta"}`)
	f.Add(`data: {"content":"a","stop":false,"tokens":[5],"tokens_predicted":3}`, `data: {"content":"","stop":false,"tokens":[4],"tokens_predicted":1}`)
	f.Fuzz(func(t *testing.T, before, after string) {
		for endpoint := range codecs {
			sent := New(endpoint)
			sent.Record([]byte(before + eventEnd))
			if passed, _ := sent.Regenerated(nil).Pass([]byte(after + eventEnd)); len(passed) > 0 {
				assert.True(t, strings.HasSuffix(string(passed), eventEnd))
			}
		}
	})
}
