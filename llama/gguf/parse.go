package gguf

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/bits"

	"llama-warden/llama/bytesize"
)

const (
	magic         = "GGUF"
	newestVersion = 3
	keptText      = 256  // longer strings are prose or templates
	keptNumbers   = 1024 // longer arrays are per token, not per layer
	maxElements   = 1 << 48
)

// The types of metadata values.
const (
	valueUint8 = iota
	valueInt8
	valueUint16
	valueInt16
	valueUint32
	valueInt32
	valueFloat32
	valueBool
	valueString
	valueArray
	valueUint64
	valueInt64
	valueFloat64
)

// parse reads one file of the given size.
func parse(r io.ReaderAt, size int64, allowed *allowance) (*File, error) {
	return parseLike(r, size, allowed, nil)
}

func parseLike(r io.ReaderAt, size int64, allowed *allowance, like *File) (*File, error) {
	if size == 0 {
		return nil, damaged("the file is empty")
	}
	c := &cursor{file: r, size: size, allowed: allowed, buffer: make([]byte, min(window, size))}
	if start := string(c.next(int(min(4, size)))); c.err == nil && start != magic[:len(start)] {
		return nil, damaged("it is not a GGUF file: it starts with %q", start)
	}
	switch version := c.uint32(); {
	case c.err != nil:
	case version < 2:
		return nil, damaged("llama.cpp does not load GGUF version %d", version)
	case version > newestVersion:
		return nil, fmt.Errorf("GGUF version %d is newer than this program", version)
	}
	tensors, keys := c.uint64(), c.uint64()
	if !c.spend(&allowed.tensors, tensors, "tensors") || !c.spend(&allowed.keys, keys, "metadata keys") {
		return nil, c.err
	}
	file := &File{Size: bytesize.Bytes(size), spans: map[string]uint64{}}
	file.Metadata = c.metadata(keys, file.spans, cmp.Or(like, &File{}))
	var offsets []uint64
	file.Tensors, offsets = c.tensors(tensors)
	if c.err != nil {
		return nil, c.err
	}
	allowed.headerBytes -= min(uint64(c.offset), allowed.headerBytes)

	alignment := file.Metadata.Int("general.alignment", 32)
	if alignment <= 0 || alignment > math.MaxUint32 || bits.OnesCount64(uint64(alignment)) != 1 {
		return nil, damaged("its alignment of %d is not a power of two", alignment)
	}
	start := int64(bytesize.Bytes(c.offset).RoundUp(bytesize.Bytes(alignment)))
	if err := sizeTensors(file.Tensors, offsets, start, size); err != nil {
		return nil, err
	}
	return file, nil
}

func (c *cursor) metadata(keys uint64, spans map[string]uint64, like *File) Metadata {
	metadata := Metadata{}
	for ; keys > 0 && c.err == nil; keys-- {
		key := c.text(window)
		if _, repeated := metadata[key]; repeated {
			c.fail(damaged("its header repeats the key %.64q", key))
		}
		metadata[key] = c.value(func(count uint64) {
			start := c.offset
			if span, known := like.spans[key]; known && like.Metadata[key].Len == int64(count) {
				c.skip(span)
			} else {
				c.skipTexts(count)
			}
			spans[key] = uint64(c.offset - start)
		})
	}
	return metadata
}

func (c *cursor) value(skipTexts func(count uint64)) Value {
	switch kind := c.uint32(); kind {
	case valueString:
		return Value{Text: c.text(keptText)}
	case valueArray:
		kind, count := c.uint32(), c.uint64()
		if kind == valueString {
			skipTexts(count)
			return Value{Array: true, Len: int64(count)}
		}
		return Value{Array: true, Len: int64(count), Numbers: c.numbers(kind, count)}
	default:
		return Value{Numbers: c.numbers(kind, 1)}
	}
}

// numbers reads count numbers, or skips them and returns nil if they are many.
func (c *cursor) numbers(kind uint32, count uint64) []float64 {
	width := widthOf(kind)
	if width == 0 {
		c.fail(fmt.Errorf("metadata of type %d is newer than this program", kind))
		return nil
	}
	if !c.holds(count, uint64(width)) {
		return nil
	}
	if count > keptNumbers {
		c.skip(count * uint64(width))
		return nil
	}
	if !c.spend(&c.allowed.keptBytes, 8*count, "bytes of metadata") {
		return nil
	}
	numbers := make([]float64, count)
	for i := range numbers {
		var raw [8]byte
		copy(raw[:], c.next(width))
		numbers[i] = decode(kind, binary.LittleEndian.Uint64(raw[:]))
	}
	return numbers
}

// widthOf is the size of a number, or 0 if kind is not one.
func widthOf(kind uint32) int {
	switch kind {
	case valueUint8, valueInt8, valueBool:
		return 1
	case valueUint16, valueInt16:
		return 2
	case valueUint32, valueInt32, valueFloat32:
		return 4
	case valueUint64, valueInt64, valueFloat64:
		return 8
	}
	return 0
}

func decode(kind uint32, raw uint64) float64 {
	switch kind {
	case valueInt8, valueInt16, valueInt32, valueInt64:
		unused := 64 - 8*widthOf(kind)
		return float64(int64(raw) << unused >> unused)
	case valueFloat32:
		return float64(math.Float32frombits(uint32(raw)))
	case valueFloat64:
		return math.Float64frombits(raw)
	}
	return float64(raw)
}

// tensors reads the descriptions of count tensors, and where the data of each starts.
func (c *cursor) tensors(count uint64) (tensors []Tensor, offsets []uint64) {
	const smallest = 24 // a description with no name and no dimensions
	if !c.holds(count, smallest) {
		return nil, nil
	}
	tensors, offsets = make([]Tensor, count), make([]uint64, count)
	for i := 0; i < len(tensors) && c.err == nil; i++ {
		t := &tensors[i]
		if t.Name = c.text(keptText); t.Name == "" {
			c.fail(damaged("tensor %d has no usable name", i))
		}
		t.Shape = c.shape(t.Name)
		t.Type, offsets[i] = Type(c.uint32()), c.uint64()
	}
	return tensors, offsets
}

func (c *cursor) shape(name string) [4]int64 {
	shape, elements := [4]int64{1, 1, 1, 1}, uint64(1)
	rank := c.uint32()
	if rank > uint32(len(shape)) {
		c.fail(damaged("tensor %q claims %d dimensions", name, rank))
		return shape
	}
	for d := range rank {
		length := c.uint64()
		if length > maxElements/elements {
			c.fail(damaged("tensor %q claims an absurd size", name))
			break
		}
		shape[d], elements = int64(length), elements*max(length, 1)
	}
	return shape
}

// sizeTensors gives each tensor its size, and checks that the data, from start, ends within the file.
// A tensor of an unknown type reaches to the next one.
func sizeTensors(tensors []Tensor, offsets []uint64, start, fileSize int64) error {
	end := fileSize - start
	for i := len(tensors) - 1; i >= 0; i-- {
		t, offset := &tensors[i], int64(min(offsets[i], 8*maxElements))
		size := t.Type.Bytes(t.Shape[0]) * t.Shape[1] * t.Shape[2] * t.Shape[3]
		if !t.Type.Known() {
			size = max(end-offset, 1)
		}
		if need := start + offset + size; need > fileSize {
			return damaged("it is truncated: the file has %d bytes and its tensors need %d", fileSize, need)
		}
		if offset+size > end {
			return fmt.Errorf("tensor %q is not stored as its type, %v, is known to be", t.Name, t.Type)
		}
		t.Size, end = bytesize.Bytes(size), offset
	}
	return nil
}
