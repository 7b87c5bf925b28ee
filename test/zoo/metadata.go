package zoo

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// GGUF's value types.
const (
	typeU16    uint32 = 2
	typeU32    uint32 = 4
	typeI32    uint32 = 5
	typeF32    uint32 = 6
	typeBool   uint32 = 7
	typeString uint32 = 8
	typeArray  uint32 = 9
)

var order = binary.LittleEndian

// metadata is the encoded key-value section of a header.
type metadata struct {
	count   int
	encoded []byte
}

// value is one encoded scalar.
type value struct {
	kind    uint32
	encoded []byte
}

func appendString(to []byte, s string) []byte {
	return append(order.AppendUint64(to, uint64(len(s))), s...)
}

func stringValue(s string) value { return value{typeString, appendString(nil, s)} }
func u16Value(n int) value       { return value{typeU16, order.AppendUint16(nil, uint16(n))} }
func u32Value(n int) value       { return value{typeU32, order.AppendUint32(nil, uint32(n))} }
func i32Value(n int) value       { return value{typeI32, order.AppendUint32(nil, uint32(n))} }

func f32Value(f float32) value {
	return value{typeF32, order.AppendUint32(nil, math.Float32bits(f))}
}

func boolValue(b bool) value {
	if b {
		return value{typeBool, []byte{1}}
	}
	return value{typeBool, []byte{0}}
}

// arrayValue encodes items, of which there is at least one.
func arrayValue[T any](items []T, encode func(T) value) value {
	encoded := order.AppendUint32(nil, encode(items[0]).kind)
	encoded = order.AppendUint64(encoded, uint64(len(items)))
	for _, item := range items {
		encoded = append(encoded, encode(item).encoded...)
	}
	return value{typeArray, encoded}
}

func (m *metadata) add(key string, v value) {
	m.count++
	m.encoded = append(order.AppendUint32(appendString(m.encoded, key), v.kind), v.encoded...)
}

// addJSON adds a spec's keys, with the general ones first as in real files.
func (m *metadata) addJSON(pairs map[string]json.RawMessage) error {
	place := func(key string) string { return strings.Replace(key, "general.", " ", 1) }
	for _, key := range slices.SortedFunc(maps.Keys(pairs), func(a, b string) int { return cmp.Compare(place(a), place(b)) }) {
		v, err := jsonValue(gjson.ParseBytes(pairs[key]), u32Value)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		m.add(key, v)
	}
	return nil
}

func jsonValue(j gjson.Result, integer func(int) value) (value, error) {
	switch {
	case j.IsArray():
		return jsonArray(j.Array())
	case j.IsBool():
		return boolValue(j.Bool()), nil
	case j.Type == gjson.String:
		return stringValue(j.Str), nil
	case j.Type != gjson.Number:
		return value{}, fmt.Errorf("GGUF cannot hold %q", j.Raw)
	case strings.ContainsAny(j.Raw, ".eE"):
		return f32Value(float32(j.Num)), nil
	default:
		return integer(int(j.Int())), nil
	}
}

func jsonArray(items []gjson.Result) (value, error) {
	if len(items) == 0 {
		return value{}, errors.New("an empty list has no type")
	}
	values := make([]value, len(items))
	for i, item := range items {
		var err error
		if values[i], err = jsonValue(item, i32Value); err != nil {
			return value{}, err
		}
		if values[i].kind != values[0].kind {
			return value{}, fmt.Errorf("%s and %s differ in type", items[0].Raw, item.Raw)
		}
	}
	return arrayValue(values, func(v value) value { return v }), nil
}
