package zoo

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"unicode/utf8"
)

// Vocab gives the kind and size of a vocabulary. Its tokens are invented.
type Vocab struct {
	// Model is "gpt2", "llama", "gemma4" or "bert".
	Model string `json:"model"`
	// Pre names the pre-tokenizer.
	Pre  string `json:"pre"`
	Size int    `json:"size"`
	// Merges is the number of BPE merges; by default, one for each word piece.
	Merges int `json:"merges"`
	// Control is the number of control tokens, if more than chat needs.
	Control int `json:"control"`
	// AddBOS is true by default.
	AddBOS *bool `json:"add_bos"`
	// Script, if set, is what the model says whatever it is asked. See Spec.Reciting.
	Script []string `json:"script,omitempty"`
}

// Values of tokenizer.ggml.token_type.
const (
	normalToken  = 1
	unknownToken = 2
	controlToken = 3
	addedToken   = 4
	byteToken    = 6
)

const (
	chatStart, chatEnd = "<|im_start|>", "<|im_end|>"
	chatTemplate       = `{% for message in messages %}` +
		`{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}` +
		`{% endfor %}` +
		`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`
)

type token struct {
	text string
	kind int
	// printable tokens are ASCII, and so safe to generate in any order.
	printable bool
}

// family is what a kind of tokenizer needs before any word piece.
type family struct {
	space          string
	base           []token
	control        []string
	roles          map[string]string
	scores, merges bool
}

func familyOf(model string) (family, error) {
	const lowBar = "\u2581"
	switch model {
	case "gpt2":
		base := byteLevelAlphabet()
		return family{
			space: base[' '].text, base: base, merges: true,
			control: []string{"<|endoftext|>", chatStart, chatEnd},
			roles:   map[string]string{"bos": "<|endoftext|>", "eos": chatEnd},
		}, nil
	case "llama", "gemma4":
		base := []token{{"<unk>", unknownToken, false}, {"<s>", controlToken, false}, {"</s>", controlToken, false}}
		for b := range 256 {
			base = append(base, token{fmt.Sprintf("<0x%02X>", b), byteToken, false})
		}
		base = append(base, token{lowBar, normalToken, true}, token{"\n", normalToken, true})
		return family{
			space: lowBar, base: append(base, visibleASCII("")...), scores: true, merges: model == "gemma4",
			control: []string{chatStart, chatEnd},
			roles:   map[string]string{"unknown": "<unk>", "bos": "<s>", "eos": chatEnd},
		}, nil
	case "bert":
		var special []token
		for _, text := range []string{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"} {
			special = append(special, token{text, controlToken, false})
		}
		return family{
			space: lowBar, base: slices.Concat(special, visibleASCII(lowBar), visibleASCII("")),
			roles: map[string]string{
				"padding": "[PAD]", "unknown": "[UNK]", "bos": "[CLS]", "eos": "[SEP]", "mask": "[MASK]",
				"seperator": "[SEP]", //nolint:misspell // GGUF's spelling
			},
		}, nil
	}
	return family{}, fmt.Errorf("unknown vocabulary model %q", model)
}

func visibleASCII(prefix string) []token {
	var tokens []token
	for c := '!'; c <= '~'; c++ {
		tokens = append(tokens, token{prefix + string(c), normalToken, true})
	}
	return tokens
}

// byteLevelAlphabet gives the character that stands for each byte in a GPT-2 vocabulary.
func byteLevelAlphabet() []token {
	tokens := make([]token, 256)
	spare := rune(256)
	for b := range rune(256) {
		c := b
		if b <= ' ' || (b > '~' && b <= 0xa0) || b == 0xad {
			c = spare
			spare++
		}
		tokens[b] = token{string(c), normalToken, b >= ' ' && b <= '~'}
	}
	return tokens
}

// encode invents the tokens and adds the tokenizer's keys to m.
func (v Vocab) encode(m *metadata) ([]token, error) {
	f, err := familyOf(v.Model)
	if err != nil {
		return nil, err
	}
	for i := 0; len(f.control) < v.Control; i++ {
		f.control = append(f.control, fmt.Sprintf("<|reserved_special_token_%d|>", i))
	}
	added := slices.DeleteFunc(slices.Clone(v.Script), func(piece string) bool { return len(piece) == 1 })
	fixed := len(f.base) + len(f.control) + len(added)
	if v.Size <= fixed {
		return nil, fmt.Errorf("this %s vocabulary needs more than %d tokens", v.Model, fixed)
	}
	pieces := f.inventPieces(v.Size - fixed)
	tokens := slices.Grow(f.base, v.Size)
	for _, text := range pieces {
		tokens = append(tokens, token{text, normalToken, true})
	}
	for _, text := range f.control {
		tokens = append(tokens, token{text, controlToken, false})
	}
	for _, text := range added {
		tokens = append(tokens, token{text, addedToken, false})
	}

	const prefix = "tokenizer.ggml."
	m.add(prefix+"model", stringValue(v.Model))
	m.add(prefix+"pre", stringValue(cmp.Or(v.Pre, "default")))
	m.add(prefix+"tokens", arrayValue(tokens, func(t token) value { return stringValue(t.text) }))
	if f.scores {
		scores := make([]float32, len(tokens))
		for i := range scores {
			scores[i] = float32(-i)
		}
		m.add(prefix+"scores", arrayValue(scores, f32Value))
	}
	m.add(prefix+"token_type", arrayValue(tokens, func(t token) value { return i32Value(t.kind) }))
	if f.merges {
		merges, err := inventMerges(pieces, cmp.Or(v.Merges, len(pieces)))
		if err != nil {
			return nil, err
		}
		m.add(prefix+"merges", arrayValue(merges, stringValue))
	}
	for _, role := range slices.Sorted(maps.Keys(f.roles)) {
		id := slices.IndexFunc(tokens, func(t token) bool { return t.text == f.roles[role] })
		m.add(prefix+role+"_token_id", u32Value(id))
	}
	m.add(prefix+"add_bos_token", boolValue(v.AddBOS == nil || *v.AddBOS))
	if slices.Contains(f.control, chatStart) {
		m.add("tokenizer.chat_template", stringValue(chatTemplate))
	}
	return tokens, nil
}

// inventPieces makes up multi-letter tokens, shortest first. Every part of a
// piece is a token too, so any split of a piece is a valid BPE merge.
func (f family) inventPieces(count int) []string {
	random := rand.New(rand.NewPCG(uint64(count), 0))
	taken := make(map[string]bool, count+len(f.base))
	for _, t := range f.base {
		taken[t.text] = true
	}
	var pieces []string
	for len(pieces) < count {
		word := []rune(f.space + inventWord(random, count))
		for length := 2; length <= len(word); length++ {
			for start := 0; start+length <= len(word); start++ {
				if piece := string(word[start : start+length]); !taken[piece] {
					taken[piece] = true
					pieces = append(pieces, piece)
				}
			}
		}
	}
	pieces = pieces[:count]
	slices.SortStableFunc(pieces, func(a, b string) int {
		return cmp.Compare(utf8.RuneCountInString(a), utf8.RuneCountInString(b))
	})
	return pieces
}

// inventWord makes longer words for larger vocabularies, which gives about as
// many bytes per token as real ones have.
func inventWord(random *rand.Rand, vocabulary int) string {
	syllables := 7
	switch {
	case vocabulary < 8000:
		syllables = 2
	case vocabulary < 64000:
		syllables = 4
	}
	pick := func(letters string) byte { return letters[random.IntN(len(letters))] }
	var word []byte
	for range syllables {
		word = append(word, pick("tnshrdlcmwfgpbv"), pick("eaoiu"))
		if random.IntN(3) > 0 {
			word = append(word, pick("nrst"))
		}
	}
	return string(word)
}

// inventMerges gives every piece one merge, then further ones until there are count.
func inventMerges(pieces []string, count int) ([]string, error) {
	splits := make([]int, len(pieces))
	for left := count; left > 0; {
		before := left
		for i, piece := range pieces {
			if left > 0 && splits[i]+1 < utf8.RuneCountInString(piece) {
				splits[i]++
				left--
			}
		}
		if left == before {
			return nil, fmt.Errorf("the vocabulary is too small for %d merges", count)
		}
	}
	merges := make([]string, 0, count)
	for i, piece := range pieces {
		// Only a piece's first character can be wider than a byte.
		for at := len(piece) - splits[i]; at < len(piece); at++ {
			merges = append(merges, piece[:at]+" "+piece[at:])
		}
	}
	return merges, nil
}
