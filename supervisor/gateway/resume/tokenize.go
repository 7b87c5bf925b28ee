package resume

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"llama-warden/internal/llamaapi"
)

var errRespelled = unsupported("the model's tokenizer would change the text")

// tokenizeMidText finds the tokens of texts that follow other text. SentencePiece puts a space before the start of a
// text, so each is tokenized after a line break, and alone if it merges with that.
func tokenizeMidText(ctx context.Context, server *llamaapi.Client, texts []string) (map[string][]int, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	texts = slices.Compact(slices.Sorted(slices.Values(texts)))
	questions := []string{"\n"}
	for _, text := range texts {
		questions = append(questions, "\n"+text, text)
	}
	answers, err := server.Tokenize(ctx, questions...)
	if err != nil {
		return nil, err
	}
	lineBreak, found := answers[0], map[string][]int{}
	var all []int
	for i, text := range texts {
		found[text] = answers[2*i+2]
		if after := answers[2*i+1]; len(after) > len(lineBreak) && slices.Equal(after[:len(lineBreak)], lineBreak) {
			found[text] = after[len(lineBreak):]
		}
		all = append(all, found[text]...)
	}
	return found, checkSpelling(ctx, server, all, strings.Join(texts, ""))
}

// tokenizeExactly fails unless the tokens spell the text.
func tokenizeExactly(ctx context.Context, server *llamaapi.Client, text string) ([]int, error) {
	ids, err := server.Tokenize(ctx, text)
	if err != nil {
		return nil, err
	}
	return ids[0], checkSpelling(ctx, server, ids[0], text)
}

func checkSpelling(ctx context.Context, server *llamaapi.Client, ids []int, text string) error {
	spelled, err := server.Detokenize(ctx, ids)
	if err == nil && spelled != text {
		return errRespelled
	}
	return err
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }
