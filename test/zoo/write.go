package zoo

import (
	"fmt"
	"os"
	"strings"
)

const (
	ggufVersion = 3
	alignment   = 32
)

// Options says how to write a spec.
type Options struct {
	// Shards splits the model into this many files, named as llama-gguf-split does.
	Shards int
	// Random fills a small f32 or f16 model with weights that generate printable text.
	Random bool
}

// First returns the file that llama.cpp must be given for a model written to path.
func (o Options) First(path string) string { return o.shardPath(path, 0) }

func (o Options) shardPath(path string, shard int) string {
	if o.Shards <= 1 {
		return path
	}
	return fmt.Sprintf("%s-%05d-of-%05d.gguf", strings.TrimSuffix(path, ".gguf"), shard+1, o.Shards)
}

// Write writes the model to path, or to shards named after it, and returns the file to load.
func (s Spec) Write(path string, o Options) (first string, err error) {
	tensors, err := s.expand()
	if err != nil {
		return "", err
	}
	shards := max(o.Shards, 1)
	if shards > len(tensors) {
		return "", fmt.Errorf("%d tensors cannot fill %d files", len(tensors), shards)
	}
	var keys metadata
	if err := keys.addJSON(s.Metadata); err != nil {
		return "", err
	}
	var tokens []token
	if s.Vocab != nil {
		if tokens, err = s.Vocab.encode(&keys); err != nil {
			return "", err
		}
	}
	var weights func(Tensor) []byte
	if o.Random {
		if err := checkRandom(tensors); err != nil {
			return "", err
		}
		weights = func(t Tensor) []byte { return randomWeights(t, tokens) }
		if s.Vocab != nil && s.Vocab.Script != nil {
			weights = recitalWeights(s.Vocab.Script, tokens)
		}
	}
	for i := range shards {
		if shards > 1 {
			keys.add("split.no", u16Value(i))
			keys.add("split.count", u16Value(shards))
			keys.add("split.tensors.count", i32Value(len(tensors)))
		}
		part := tensors[i*len(tensors)/shards : (i+1)*len(tensors)/shards]
		if err := writeFile(o.shardPath(path, i), keys, part, weights); err != nil {
			return "", err
		}
		keys = metadata{} // only the first shard describes the model
	}
	return o.First(path), nil
}

// writeFile leaves the tensor data as a hole if weights is nil.
func writeFile(path string, keys metadata, tensors []placed, weights func(Tensor) []byte) error {
	content := order.AppendUint32([]byte("GGUF"), ggufVersion)
	content = order.AppendUint64(content, uint64(len(tensors)))
	content = order.AppendUint64(content, uint64(keys.count))
	content = append(content, keys.encoded...)
	var dataSize int64
	for _, t := range tensors {
		content = order.AppendUint32(appendString(content, t.Name), uint32(len(t.Shape)))
		for _, extent := range t.Shape {
			content = order.AppendUint64(content, uint64(extent))
		}
		content = order.AppendUint64(order.AppendUint32(content, tensorTypes[t.Type].id), uint64(dataSize))
		dataSize += aligned(t.size())
	}
	content = padded(content)
	size := int64(len(content)) + dataSize
	if weights != nil {
		for _, t := range tensors {
			content = padded(append(content, weights(t.Tensor)...))
		}
	}
	if err := os.WriteFile(path, content, 0o644); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

func aligned(size int64) int64 { return (size + alignment - 1) / alignment * alignment }

func padded(content []byte) []byte {
	size := int64(len(content))
	return append(content, make([]byte, aligned(size)-size)...)
}
