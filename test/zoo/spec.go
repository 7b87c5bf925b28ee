// Package zoo writes GGUF files that have the shape of real models and none of
// their data. The header is complete, with a full-size invented vocabulary, and
// the tensor data is a hole, so a 227 GiB model takes a few megabytes of disk.
// The same spec always gives the same bytes.
package zoo

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

//go:embed models/*.json
var models embed.FS

// Spec describes one model, projector or adapter.
type Spec struct {
	// Source says where the figures came from and how they were checked.
	Source string `json:"source"`
	// Expect, when set, is what the tensors must add up to.
	Expect *Totals `json:"expect"`
	// Metadata holds the GGUF keys. Strings and booleans are themselves, 1 is a
	// u32, 1.0 is an f32, and a list is an array (of i32, for integers).
	Metadata map[string]json.RawMessage `json:"metadata"`
	// Vocab is nil for projectors and adapters.
	Vocab   *Vocab   `json:"vocab"`
	Tensors []Tensor `json:"tensors"`
}

// Totals counts a model's tensors and their data.
type Totals struct {
	Tensors int   `json:"tensors"`
	Bytes   int64 `json:"bytes"`
}

// Tensor is one tensor, or the same tensor in several layers.
type Tensor struct {
	// Name has "*" in place of the layer's number.
	Name string `json:"name"`
	// Type is ggml's name for it, such as "q4_K".
	Type string `json:"type"`
	// Shape is in ggml's order: the length of a row comes first.
	Shape []int64 `json:"shape"`
	// Layers is a list of inclusive ranges, such as "0-3,6,9".
	Layers string `json:"layers"`
}

// Names lists the specs that Load knows, in order.
func Names() []string {
	files, _ := fs.Glob(models, "models/*.json") // fails only on a bad pattern
	for i, file := range files {
		files[i] = strings.TrimSuffix(path.Base(file), ".json")
	}
	return files
}

// Load returns a built-in spec, which the caller may edit.
func Load(name string) (Spec, error) {
	text, err := models.ReadFile("models/" + name + ".json")
	if err != nil {
		return Spec{}, fmt.Errorf("no model %q in the zoo; it has %s", name, strings.Join(Names(), ", "))
	}
	return Parse(text)
}

// Parse reads a spec from JSON.
func Parse(text []byte) (Spec, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	var s Spec
	if err := decoder.Decode(&s); err != nil {
		return Spec{}, fmt.Errorf("read the spec: %w", err)
	}
	return s, nil
}

// Adapter returns a LoRA adapter of the given rank for every attention and
// feed-forward matrix of s.
func (s Spec) Adapter(rank int) Spec {
	// Strong enough that random weights change what the model says.
	const alphaPerRank = 16
	adapter := Spec{Metadata: map[string]json.RawMessage{
		"general.architecture": s.Metadata["general.architecture"],
		"general.type":         json.RawMessage(`"adapter"`),
		"adapter.type":         json.RawMessage(`"lora"`),
		"adapter.lora.alpha":   json.RawMessage(strconv.Itoa(alphaPerRank*rank) + ".0"),
	}}
	for _, t := range s.Tensors {
		adapted := strings.HasPrefix(t.Name, "blk.*.attn_") || strings.HasPrefix(t.Name, "blk.*.ffn_")
		if !adapted || len(t.Shape) != 2 || t.Type == "f32" || !strings.HasSuffix(t.Name, ".weight") {
			continue
		}
		adapter.Tensors = append(adapter.Tensors,
			Tensor{Name: t.Name + ".lora_a", Type: "f16", Shape: []int64{t.Shape[0], int64(rank)}, Layers: t.Layers},
			Tensor{Name: t.Name + ".lora_b", Type: "f16", Shape: []int64{int64(rank), t.Shape[1]}, Layers: t.Layers})
	}
	return adapter
}
