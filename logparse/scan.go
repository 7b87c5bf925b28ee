package logparse

import (
	"bytes"

	"llama-warden/llama/bytesize"
)

func integer(text []byte) (n int, rest []byte, ok bool) {
	i := 0
	for ; i < len(text) && i <= maxDigits && isDigit(text[i]); i++ {
		n = n*10 + int(text[i]-'0')
	}
	return n, text[i:], 0 < i && i <= maxDigits
}

// decimal adds the fraction that follows whole. Programs that set a locale print a comma.
func decimal(whole int, text []byte) (value float64, rest []byte) {
	value = float64(whole)
	if len(text) < 2 || text[0] != '.' && text[0] != ',' || !isDigit(text[1]) {
		return value, text
	}
	text = text[1:]
	for weight := 0.1; len(text) > 0 && isDigit(text[0]); weight /= 10 {
		value += weight * float64(text[0]-'0')
		text = text[1:]
	}
	return value, text
}

func readSize(whole int, text []byte, into *bytesize.Bytes) (rest []byte, ok bool) {
	value, text := decimal(whole, text)
	for power, unit := range [...]string{" bytes", " KiB", " MiB", " GiB"} {
		if hasPrefix(text, unit) {
			return text[len(unit):], scale(value, 1<<(10*power), into)
		}
	}
	return nil, false
}

func scale(value float64, unit bytesize.Bytes, into *bytesize.Bytes) bool {
	value *= float64(unit)
	*into = bytesize.Bytes(value + 0.5)
	return value < float64(1024*bytesize.TiB)
}

func readWord(text []byte, in func(byte) bool, into *[]byte) (rest []byte, ok bool) {
	n := 0
	for n < len(text) && n < maxWord && in(text[n]) {
		n++
	}
	*into = text[:n]
	return text[n:], n > 0
}

// readFlag stops at "=", and takes nothing but an option: a stray word may be a secret.
func readFlag(text []byte, e *capture) (rest []byte, ok bool) {
	text = bytes.TrimLeft(text, `\"`)
	if !hasPrefix(text, "-") && !hasPrefix(text, "LLAMA_") {
		return nil, false
	}
	return readWord(text, inName, &e.flag)
}

func readSlot(before []byte, e *capture) (ok bool) {
	at := bytes.Index(before, []byte(" | task "))
	if at < 0 {
		return false
	}
	start := at
	for start > 0 && isDigit(before[start-1]) {
		start--
	}
	e.Slot, _, ok = integer(before[start:at])
	return ok
}

// lastWord returns the device name that text ends with. A function's name ends in a colon, and is none.
func lastWord(text []byte) []byte {
	end := len(text)
	for end > 0 && text[end-1] == ' ' {
		end--
	}
	start := end
	for start > 0 && inDevice(text[start-1]) {
		start--
	}
	if start == end || text[end-1] == ':' {
		return nil
	}
	return text[start:end]
}

// atEnd allows a line ending, a colour reset, or the escaped newline of a JSON log.
func atEnd(text []byte) bool {
	return len(text) == 0 || text[0] < ' ' || hasPrefix(text, `\n`) || hasPrefix(text, `\r`)
}

// hasStatus looks for three digits that stand alone, as an HTTP status does.
func hasStatus(text []byte) bool {
	text = text[:min(len(text), maxPath)]
	for i := 0; i+3 < len(text); i++ {
		if text[i] == ' ' && isDigit(text[i+1]) && isDigit(text[i+2]) && isDigit(text[i+3]) &&
			(i+4 == len(text) || !inDevice(text[i+4])) {
			return true
		}
	}
	return false
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func inName(c byte) bool {
	return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c == '-'
}

func inDevice(c byte) bool {
	return inName(c) || c == '.' || c == ':' || c == '[' || c == ']' || c == '(' || c == ')'
}

func inPCI(c byte) bool { return inName(c) || c == '.' || c == ':' }
