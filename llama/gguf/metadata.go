package gguf

// Metadata maps a key such as "llama.block_count" to its value.
type Metadata map[string]Value

// Value is a string, a number or an array. Booleans are the numbers 0 and 1.
// Of a long string or array, such as a chat template or a vocabulary, only Len is kept.
type Value struct {
	Text    string
	Numbers []float64 // one element for a scalar
	Array   bool
	Len     int64 // elements of an array
}

// Text returns the string at key, or "".
func (m Metadata) Text(key string) string { return m[key].Text }

// Int returns the number at key, or fallback if there is no single number.
func (m Metadata) Int(key string, fallback int64) int64 { return m[key].single(fallback) }

func (v Value) single(fallback int64) int64 {
	if v.Array || len(v.Numbers) == 0 {
		return fallback
	}
	return int64(v.Numbers[0])
}

// At returns element i of the array at key. A single number stands for every element.
func (m Metadata) At(key string, i int, fallback int64) int64 {
	v := m[key]
	if v.Array && i < len(v.Numbers) {
		return int64(v.Numbers[i])
	}
	return v.single(fallback)
}
