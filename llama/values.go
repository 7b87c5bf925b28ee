package llama

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama/bytesize"
)

// choiceError is a word that upstream does not know, though a fork or a later build might.
type choiceError struct {
	word    string
	choices []string
}

func (e *choiceError) Error() string {
	return fmt.Sprintf("%q is not one of its choices (%s)", e.word, strings.Join(e.choices, ", "))
}

func choose(value string, choices []string) (int, error) {
	if i := slices.Index(choices, value); i >= 0 {
		return i, nil
	}
	return 0, &choiceError{value, choices}
}

// parseInt reads as std::stoi does, up to the first non-digit: "8k" is 8.
func parseInt(value string) (int, error) {
	text := strings.TrimLeft(value, " \t\n\v\f\r")
	rest := strings.TrimLeft(strings.TrimLeft(text, "+-"), "0123456789")
	n, err := strconv.ParseInt(text[:len(text)-len(rest)], 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of 32 bits", value)
	}
	return int(n), nil
}

// parseFloat reads as std::stof does, taking the longest prefix that is a number: "24GB" is 24.
func parseFloat(value string) (float32, error) {
	const longestNumber = 64
	text := strings.TrimSpace(value)
	for end := min(len(text), longestNumber); end > 0; end-- {
		f, err := strconv.ParseFloat(text[:end], 32)
		if errors.Is(err, strconv.ErrRange) || math.IsNaN(f) || math.IsInf(f, 0) {
			break
		}
		if err == nil {
			return float32(f), nil
		}
	}
	return 0, fmt.Errorf("%q is not a number", value)
}

func parseMiB(value string) (bytesize.Bytes, error) {
	n, err := parseInt(value)
	return bytesize.Bytes(n) * bytesize.MiB, err
}

func formatMiB(b bytesize.Bytes) string { return strconv.Itoa(int(b >> 20)) }

func isTruthy(value string) bool {
	return value == "on" || value == "enabled" || value == "true" || value == "1"
}

func parseBool(value string) (bool, error) {
	if isTruthy(value) || value == "off" || value == "disabled" || value == "false" || value == "0" {
		return isTruthy(value), nil
	}
	return false, &choiceError{value, []string{"on", "off"}}
}

func formatBool(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func parseSwitch(value string) (Switch, error) {
	switch on, err := parseBool(value); {
	case value == "auto" || value == "-1":
		return Auto, nil
	case err != nil:
		return Auto, &choiceError{value, []string{"on", "off", "auto"}}
	case on:
		return On, nil
	}
	return Off, nil
}

// parsePerDevice reads a value for each device, as -ts and -fitt take them.
func parsePerDevice[T any](value string, parse func(string) (T, error)) ([]T, error) {
	const maxDevices = 15
	var values []T
	for field := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '/' }) {
		v, err := parse(field)
		if err != nil {
			return nil, err
		}
		if values = append(values, v); len(values) > maxDevices {
			return nil, fmt.Errorf("the server takes at most %d values", maxDevices)
		}
	}
	return values, nil
}

func formatList[T any](values []T, format func(T) string) string {
	words := make([]string, len(values))
	for i, v := range values {
		words[i] = format(v)
	}
	return strings.Join(words, ",")
}

// splitCSV reads a list whose items may be quoted.
func splitCSV(value string) []string {
	reader := csv.NewReader(strings.NewReader(value))
	reader.LazyQuotes = true
	items, _ := reader.Read() // with lazy quotes only an empty list fails
	return items
}

func parseDevices(value string) ([]string, error) {
	if value == "none" {
		return []string{}, nil
	}
	return strings.Split(value, ","), nil
}

func formatDevices(devices []string) string {
	if devices != nil && len(devices) == 0 {
		return "none"
	}
	return strings.Join(devices, ",")
}

// cacheTypes lists the types that the build can keep a KV cache in, of those that we know.
func (b Build) cacheTypes() []string {
	types := []string{"f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"}
	if b.help.mentions("--cache-type-k", "f8_e4m3") || b.Has(f8Cache) {
		types = append(types, "f8_e4m3")
	}
	return types
}

func parseKVOverride(item string) (KVOverride, error) {
	key, typed, _ := strings.Cut(item, "=")
	kind, value, found := strings.Cut(typed, ":")
	if !found || !slices.Contains([]string{"int", "float", "bool", "str"}, kind) {
		return KVOverride{}, fmt.Errorf("%q is not KEY=TYPE:VALUE with a type of int, float, bool or str", item)
	}
	return KVOverride{Key: key, Type: kind, Value: value}, nil
}
