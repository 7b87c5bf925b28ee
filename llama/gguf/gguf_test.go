package gguf

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/zoo"
)

// encode lays out a header. Strings get their length in front.
func encode(fields ...any) []byte {
	var out []byte
	for _, field := range fields {
		if text, ok := field.(string); ok {
			out = append(binary.LittleEndian.AppendUint64(out, uint64(len(text))), text...)
			continue
		}
		out, _ = binary.Append(out, binary.LittleEndian, field) // every field has a fixed size
	}
	return out
}

func start(tensors, keys uint64, fields ...any) []byte {
	return encode(append([]any{[]byte(magic), uint32(3), tensors, keys}, fields...)...)
}

// write saves content, followed by a hole up to size if that is larger.
func write(t *testing.T, content []byte, size int64) string {
	path := filepath.Join(t.TempDir(), "model.gguf")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	require.NoError(t, os.Truncate(path, max(size, int64(len(content)))))
	return path
}

func writeModel(t testing.TB, name string, shards int) string {
	spec, err := zoo.Load(name)
	require.NoError(t, err)
	path, err := spec.Write(filepath.Join(t.TempDir(), "model.gguf"), zoo.Options{Shards: shards})
	require.NoError(t, err)
	return path
}

func TestReadsEveryTensorOfEveryShard(t *testing.T) {
	const name = "mixtral-8x7b-q5km"
	spec, err := zoo.Load(name)
	require.NoError(t, err)
	for _, shards := range []int{1, 5} {
		file, err := Read(writeModel(t, name, shards))
		require.NoError(t, err)
		var total bytesize.Bytes
		for _, tensor := range file.Tensors {
			total += tensor.Size
		}
		assert.Len(t, file.Tensors, spec.Expect.Tensors)
		assert.EqualValues(t, spec.Expect.Bytes, total)
		assert.Equal(t, "llama", file.Metadata.Text("general.architecture"))
		assert.Equal(t, Value{Array: true, Len: int64(spec.Vocab.Size)}, file.Metadata["tokenizer.ggml.tokens"])
	}
}

func TestReadsEachKindOfValue(t *testing.T) {
	file, err := Read(write(t, start(0, 6,
		"negative", uint32(valueInt16), int16(-3),
		"large", uint32(valueUint64), uint64(1<<40),
		"real", uint32(valueFloat32), float32(2.5),
		"flags", uint32(valueArray), uint32(valueBool), uint64(2), []bool{false, true},
		"template", uint32(valueString), strings.Repeat("x", 3*window),
		"after", uint32(valueString), "kept",
	), 0))
	require.NoError(t, err)
	m := file.Metadata
	assert.EqualValues(t, -3, m.Int("negative", 0))
	assert.EqualValues(t, 1<<40, m.At("large", 7, 0), "a single number stands for every element")
	assert.Equal(t, []float64{2.5}, m["real"].Numbers)
	assert.Equal(t, []int64{0, 1, 9}, []int64{m.At("flags", 0, 9), m.At("flags", 1, 9), m.At("flags", 2, 9)})
	assert.Empty(t, m.Text("template"))
	assert.Equal(t, "kept", m.Text("after"))
}

func TestSizesAnUnknownTypeByTheNextOffset(t *testing.T) {
	header := start(2, 0,
		"new", uint32(2), uint64(256), uint64(4), uint32(144), uint64(0),
		"old", uint32(1), uint64(8), uint32(F32), uint64(320))
	file, err := Read(write(t, header, 128+320+32))
	require.NoError(t, err)
	assert.Equal(t, []Tensor{{"new", 144, [4]int64{256, 4, 1, 1}, 320}, {"old", F32, [4]int64{8, 1, 1, 1}, 32}}, file.Tensors)
	assert.False(t, file.Tensors[0].Type.Known())
}

func TestNamesTheDamage(t *testing.T) {
	const sparse = 20 << 30
	whole, err := os.ReadFile(writeModel(t, "tiny", 1))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		content []byte
		size    int64
		want    string
	}{
		"empty":           {nil, 0, "empty"},
		"web page":        {[]byte("<!DOCTYPE html>"), 0, "not a GGUF file"},
		"cut magic":       {whole[:2], 0, "truncated"},
		"cut header":      {whole[:1000], 0, "truncated"},
		"cut data":        {whole[:len(whole)-100], 0, "truncated"},
		"version 1":       {encode([]byte(magic), uint32(1), uint64(0)), 0, "version 1"},
		"2^60 tensors":    {start(1<<60, 0), 0, "absurd"},
		"2^28 tensors":    {start(1<<28, 0), sparse, "absurd"},
		"2^28 keys":       {start(0, 1<<28), sparse, "absurd"},
		"keys of zeros":   {start(0, 1000), sparse, "repeats the key"},
		"nameless":        {start(1000, 0), sparse, "no usable name"},
		"8 GiB string":    {start(0, 1, "k", uint32(valueString), uint64(8<<30)), sparse, "absurd"},
		"4 GiB array":     {start(0, 1, "k", uint32(valueArray), uint32(valueUint8), uint64(4<<30)), sparse, "absurd"},
		"2^30 strings":    {start(0, 1, "k", uint32(valueArray), uint32(valueString), uint64(1<<30)), sparse, "absurd"},
		"nine dimensions": {start(1, 0, "t", uint32(9)), sparse, "9 dimensions"},
		"endless tensor":  {start(1, 0, "t", uint32(2), uint64(1<<40), uint64(math.MaxUint64)), sparse, "absurd size"},
		"odd alignment":   {start(0, 1, "general.alignment", uint32(valueUint32), uint32(24)), 0, "power of two"},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, c.content, c.size)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Read(path)
			runtime.ReadMemStats(&after)
			require.ErrorIs(t, err, ErrDamaged)
			assert.Contains(t, strings.TrimPrefix(err.Error(), path), c.want)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
		})
	}
}

func TestWhatIsMerelyUnreadableIsNotDamaged(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	for name, path := range map[string]string{
		"newer version":    write(t, encode([]byte(magic), uint32(4), uint64(0), uint64(0)), 0),
		"newer value type": write(t, start(0, 1, "k", uint32(13), uint64(0)), 0),
		"reused type number": write(t, start(2, 0,
			"a", uint32(1), uint64(256), uint32(Q8_0), uint64(0),
			"b", uint32(1), uint64(8), uint32(F32), uint64(64)), 1024),
		"named pipe": pipe,
	} {
		_, err := Read(path)
		require.Error(t, err, name)
		assert.NotErrorIs(t, err, ErrDamaged, name)
	}
}

func TestNamesTheShardAtFault(t *testing.T) {
	first := writeModel(t, "tiny", 3)
	second := strings.Replace(first, "00001-of", "00002-of", 1)

	_, err := Read(second)
	require.ErrorIs(t, err, ErrDamaged)
	require.ErrorContains(t, err, "shard 2 of 3; name the first")

	renamed := filepath.Join(filepath.Dir(first), "renamed.gguf")
	require.NoError(t, os.Link(first, renamed))
	_, err = Read(renamed)
	require.ErrorContains(t, err, "must end in -00001-of-00003.gguf")

	info, err := os.Stat(second)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(second, info.Size()-100))
	_, err = Read(first)
	require.ErrorIs(t, err, ErrDamaged)
	require.ErrorContains(t, err, second+": damaged model: it is truncated")

	require.NoError(t, os.Remove(second))
	_, err = Read(first)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "shard 2 of 3 is missing")
}

func FuzzParse(f *testing.F) {
	f.Add(append(start(1, 2,
		"tokens", uint32(valueArray), uint32(valueString), uint64(2), "a", "bc",
		"heads", uint32(valueArray), uint32(valueInt32), uint64(2), []int32{8, 0},
		"t", uint32(2), uint64(32), uint64(2), uint32(Q4_0), uint64(0)), make([]byte, 96)...))
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := parse(bytes.NewReader(content), int64(len(content)), newAllowance())
		if err != nil {
			return
		}
		var total bytesize.Bytes
		for _, tensor := range file.Tensors {
			require.GreaterOrEqual(t, tensor.Size, bytesize.Bytes(0))
			total += tensor.Size
		}
		require.LessOrEqual(t, total, bytesize.Bytes(len(content)), "tensors hold more than the file")
	})
}

func BenchmarkRead(b *testing.B) {
	for name, shards := range map[string]int{"gemma4-31b-q4km": 1, "deepseek-v3-mla-q2kl": 5} {
		b.Run(name, func(b *testing.B) {
			path := writeModel(b, name, shards)
			b.ReportAllocs()
			for b.Loop() {
				_, err := Read(path)
				require.NoError(b, err)
			}
		})
	}
}
