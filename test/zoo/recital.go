package zoo

import (
	"slices"
	"strings"
)

// Reciting returns a model that, written with random weights, answers everything with the script and then ends its
// turn, at any temperature. After a piece of the script it says the next, so it also finishes an answer that was begun.
//
// Each piece is one token, and no two are equal. A piece of one byte may be part of a character. The model must have a
// "gpt2" vocabulary, and a wider embedding than the script is long.
func (s Spec) Reciting(script ...string) Spec {
	vocab := *s.Vocab
	vocab.Script, vocab.Merges = script, 0
	s.Vocab = &vocab
	return s
}

// recitalWeights give each piece a channel of its own, which the layers leave alone and the output turns into the
// next piece. Every other token has channel 0, which leads to the first.
func recitalWeights(script []string, tokens []token) func(Tensor) []byte {
	var ids []int64
	for _, piece := range script {
		id := slices.IndexFunc(tokens, func(t token) bool { return t.text == piece && t.kind == addedToken })
		if len(piece) == 1 {
			id = int(piece[0])
		}
		ids = append(ids, int64(id))
	}
	next := append(slices.Clone(ids), int64(slices.IndexFunc(tokens, func(t token) bool { return t.text == chatEnd })))
	return func(t Tensor) []byte {
		return filled(t, func(row, channel int64) float32 {
			switch {
			case strings.HasSuffix(t.Name, "norm.weight"):
				return 1
			case t.Name == "token_embd.weight" && channel == int64(slices.Index(ids, row))+1:
				return 1
			case t.Name == "output.weight" && channel < int64(len(next)) && next[channel] == row:
				return 8
			}
			return 0
		})
	}
}
