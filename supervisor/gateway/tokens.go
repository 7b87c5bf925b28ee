package gateway

import "io"

const (
	bytesPerToken = 4    // typical of English and of code
	mediaRun      = 4096 // an unbroken run of base64 this long is an image or a sound
)

// tokenCounter guesses the length of the prompt in a JSON body that is written
// to it. Text counts by its size or its words, whichever is more, and a number
// counts as one token, since a prompt may be an array of token ids.
type tokenCounter struct {
	textBytes, words, numbers int

	run                         int // base64 characters in a row
	inString, escaped, inNumber bool
}

func guessTokens(body io.Reader) int {
	var c tokenCounter
	_, _ = io.Copy(&c, body) // a part is still a guess
	return max(c.textBytes/bytesPerToken, c.words) + c.numbers
}

func (c *tokenCounter) Write(p []byte) (int, error) {
	for _, b := range p {
		if c.inString {
			c.text(b)
			continue
		}
		digit := '0' <= b && b <= '9'
		if digit && !c.inNumber {
			c.numbers++
		}
		c.inNumber, c.inString = digit, b == '"'
	}
	return len(p), nil
}

func (c *tokenCounter) text(b byte) {
	escaped := c.escaped
	c.escaped = b == '\\' && !escaped
	switch {
	case c.escaped:
	case 'a' <= b && b <= 'z', 'A' <= b && b <= 'Z', '0' <= b && b <= '9', b == '+', b == '/', b == '=':
		c.run++
	default:
		if c.run < mediaRun {
			c.textBytes += c.run
		}
		if b == ' ' && c.run > 0 {
			c.words++
		}
		c.textBytes++
		c.run, c.inString = 0, b != '"' || escaped
	}
}
