package logparse

import (
	"bytes"
	"strconv"
	"strings"

	"llama-warden/internal/bytesize"
)

// A template is literal text with holes in braces. A hole skips the spaces before it.
//
//	{device}  a backend's name for a device or buffer; may also come first
//	{slot}    the number in the "id N | task M |" before the text; only first
//	{cuda}    an ordinal, stored as the device "CUDAn"; likewise {rocm}
//	{bytes}   a count of bytes; {mib} a decimal of MiB; {size} and {free} a decimal and its unit
//	{tokens}  a count of tokens; {limit} a slot's context; {n} a number that is not kept
//	{pci}     a PCI address
//	{flag}    an option's name
//	{*}       anything short, up to the text that follows
//	{end}     the end of the line; {status} the rest of a line that has an HTTP status
type template struct {
	lead   hole   // read backwards from the anchor
	anchor string // the first literal, at least a window long
	steps  []step
}

type step struct {
	hole hole
	then []byte
}

type hole uint8

const (
	holeDevice hole = iota + 1
	holeSlot
	holeCUDA
	holeROCm
	holeBytes
	holeMiB
	holeSize
	holeFree
	holeTokens
	holeLimit
	holeNumber
	holePCI
	holeFlag
	holeAny
	holeEnd
	holeStatus
)

var holeNames = [...]string{
	holeDevice: "device", holeSlot: "slot", holeCUDA: "cuda", holeROCm: "rocm", holeBytes: "bytes", holeMiB: "mib",
	holeSize: "size", holeFree: "free", holeTokens: "tokens", holeLimit: "limit", holeNumber: "n", holePCI: "pci",
	holeFlag: "flag", holeAny: "*", holeEnd: "end", holeStatus: "status",
}

const (
	maxWord   = 96  // a device named after a host and port
	maxGap    = 160 // what {*} may skip
	maxPath   = 512 // what {status} may skip
	maxDigits = 15  // under a PiB, so that sums cannot overflow
)

// compile panics on a faulty template, which any test of the table shows.
func compile(text string) template {
	literal, rest, _ := strings.Cut(text, "{")
	t := template{anchor: literal}
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "}")
		literal, rest, _ = strings.Cut(rest, "{")
		if t.anchor == "" {
			t.lead, t.anchor = holeNamed(name), literal
		} else {
			t.steps = append(t.steps, step{holeNamed(name), []byte(literal)})
		}
	}
	if len(t.anchor) < window {
		panic("logparse: pattern starts with too little text: " + text)
	}
	return t
}

func holeNamed(name string) hole {
	for h, known := range holeNames {
		if known == name {
			return hole(h)
		}
	}
	panic("logparse: unknown hole {" + name + "}")
}

// fill reads the holes around the anchor, which is at line[start:].
func (t *template) fill(line []byte, start int, e *Event) bool {
	rest := line[start+len(t.anchor):]
	for _, s := range t.steps {
		var ok bool
		if rest, ok = s.read(rest, e); !ok || !bytes.HasPrefix(rest, s.then) {
			return false
		}
		rest = rest[len(s.then):]
	}
	before := line[max(0, start-maxWord):start]
	switch t.lead {
	case holeDevice:
		e.Device = string(lastWord(before))
		return e.Device != ""
	case holeSlot:
		return readSlot(before, e)
	default:
		return true
	}
}

func (s step) read(text []byte, e *Event) (rest []byte, ok bool) {
	if s.hole == holeAny {
		at := bytes.Index(text[:min(len(text), maxGap)], s.then)
		return text[max(at, 0):], at >= 0
	}
	text = skipSpaces(text)
	switch s.hole {
	case holeDevice:
		return readWord(text, inDevice, &e.Device)
	case holePCI:
		return readWord(text, inPCI, &e.PCI)
	case holeFlag:
		return readFlag(text, e)
	case holeEnd:
		return nil, atEnd(text)
	case holeStatus:
		return nil, hasStatus(text)
	default:
		return s.readNumber(text, e)
	}
}

func (s step) readNumber(text []byte, e *Event) (rest []byte, ok bool) {
	n, rest, ok := integer(text)
	if !ok {
		return nil, false
	}
	switch s.hole {
	case holeCUDA:
		e.Device = "CUDA" + strconv.Itoa(n)
	case holeROCm:
		e.Device = "ROCm" + strconv.Itoa(n)
	case holeBytes:
		e.Bytes = bytesize.Bytes(n)
	case holeTokens:
		e.Tokens = n
	case holeLimit:
		e.Limit = n
	case holeMiB:
		value, rest := decimal(n, rest)
		return rest, scale(value, bytesize.MiB, &e.Bytes)
	case holeSize:
		return readSize(n, rest, &e.Bytes)
	case holeFree:
		return readSize(n, rest, &e.Free)
	default:
	}
	return rest, true
}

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

func readWord(text []byte, in func(byte) bool, into *string) (rest []byte, ok bool) {
	n := 0
	for n < len(text) && n < maxWord && in(text[n]) {
		n++
	}
	*into = string(text[:n])
	return text[n:], n > 0
}

// readFlag stops at "=", and takes nothing but an option: a stray word may be a secret.
func readFlag(text []byte, e *Event) (rest []byte, ok bool) {
	text = bytes.TrimLeft(text, `\"`)
	if !hasPrefix(text, "-") && !hasPrefix(text, "LLAMA_") {
		return nil, false
	}
	return readWord(text, inName, &e.Flag)
}

func readSlot(before []byte, e *Event) (ok bool) {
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
