package parity

import (
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

func openAI(s *service) *openai.Client {
	client := openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithAPIKey(s.APIKey), option.WithMaxRetries(0))
	return &client
}

func chatParams(tokens int64) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: "tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello")},
		MaxTokens: openai.Int(tokens), Temperature: openai.Float(0),
	}
}

func anthropicMessages(s *service) *anthropic.MessageService {
	messages := anthropic.NewMessageService(anthropicoption.WithBaseURL(s.URL), anthropicoption.WithAPIKey(s.APIKey), anthropicoption.WithMaxRetries(0))
	return &messages
}

func messageParams(tokens int64) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: "tiny", Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hello"))},
		MaxTokens: tokens, Temperature: anthropic.Float(0),
	}
}

func TestOfficialClientsGetRealAnswers(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CPU9222, tiny(t, "--api-key", "secret", "--no-cache-prompt")...)
	s.APIKey = "secret"
	s.AwaitReady()

	plain, err := openAI(s).Chat.Completions.New(t.Context(), chatParams(16))
	require.NoError(t, err)
	assert.EqualValues(t, 16, plain.Usage.CompletionTokens)
	text := plain.Choices[0].Message.Content
	require.NotEmpty(t, text)

	var streamed strings.Builder
	stream := openAI(s).Chat.Completions.NewStreaming(t.Context(), chatParams(16))
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			streamed.WriteString(choice.Delta.Content)
		}
	}
	require.NoError(t, stream.Err())
	assert.Equal(t, text, streamed.String())

	message, err := anthropicMessages(s).New(t.Context(), messageParams(16))
	require.NoError(t, err)
	assert.Equal(t, text, message.Content[0].Text)
}

type eventStream interface {
	Next() bool
	Err() error
}

func TestOfficialClientsRaiseACutStream(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CUDA7880, tiny(t, "--ignore-eos")...)
	s.AwaitReady()
	s.sim.Set("sync_delay_us", 2000)
	const endless = 1000
	streams := map[string]eventStream{
		"chat": openAI(s).Chat.Completions.NewStreaming(t.Context(), chatParams(endless)),
		"responses": openAI(s).Responses.NewStreaming(t.Context(), responses.ResponseNewParams{
			Model: "tiny", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Hello")}, MaxOutputTokens: openai.Int(endless),
		}),
		"messages": anthropicMessages(s).NewStreaming(t.Context(), messageParams(endless)),
	}
	for name, stream := range streams {
		require.True(t, stream.Next(), "%s: %v", name, stream.Err())
	}
	s.kill(0)
	for name, stream := range streams {
		assert.ErrorContains(t, finish(stream), "incomplete", name)
	}
}

// finish reads a stream to its end.
func finish(stream eventStream) error {
	for {
		if !stream.Next() {
			return stream.Err()
		}
	}
}
