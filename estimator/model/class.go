package model

import (
	"slices"

	"llama-warden/estimator/ggml"
)

// A Class is the blocks that do the same operations in the same places, though their weights may differ in type.
type Class struct {
	// Block stands for them. It has most on the host, and of such is nearest to an end of the model, so that it
	// stays the same while a search moves a boundary.
	Block  int
	Strays int // weights of each that are not where the block is
	ggml.Multiple
}

// Classes groups the blocks that the context runs, in the order of the ones that stand for them. There are few,
// however many blocks there are. The last block, which sees fewer tokens, is a class of its own.
func (c *Context) Classes() []Class {
	if c.Predict {
		return []Class{{Block: c.trunk, Count: 1, HostBytes: 1, DeviceBytes: 1}}
	}
	type size struct {
		host, device float64
		strays       int
	}
	sizes := make([]size, c.trunk)
	for i, w := range c.Weights {
		if w.Layer == InputLayer || w.Layer >= c.trunk {
			continue
		}
		s, home := &sizes[w.Layer], c.Homes[i]
		if home == ggml.Host {
			s.host += float64(w.Size)
		} else {
			s.device += float64(w.Size)
		}
		if home != c.Layers[w.Layer] {
			s.strays++
		}
	}

	var classes []Class
	for i, s := range sizes {
		at := slices.IndexFunc(classes, func(class Class) bool {
			j := class.Block
			return i < c.trunk-1 && c.blocks[j].form == c.blocks[i].form && c.Layers[j] == c.Layers[i] && class.Strays == s.strays
		})
		if at < 0 {
			at, classes = len(classes), append(classes, Class{Block: i, Strays: s.strays})
		}
		class := &classes[at]
		class.Count, class.HostBytes, class.DeviceBytes = class.Count+1, class.HostBytes+s.host, class.DeviceBytes+s.device
		if most := sizes[class.Block].host; s.host > most || s.host == most && c.trunk-1-i < class.Block {
			class.Block = i
		}
	}
	for i := range classes {
		class, own := &classes[i], sizes[classes[i].Block]
		class.HostBytes, class.DeviceBytes = class.HostBytes/max(own.host, 1), class.DeviceBytes/max(own.device, 1)
	}
	slices.SortFunc(classes, func(a, b Class) int { return a.Block - b.Block })
	return classes
}

// Blocks lists the blocks that stand for classes.
func Blocks(classes []Class) []int {
	blocks := make([]int, len(classes))
	for i, class := range classes {
		blocks[i] = class.Block
	}
	return blocks
}

// Lender is the block whose cache the i-th reads, which is usually itself.
func (m *Model) Lender(i int) int {
	if cache := m.blocks[i].cache; cache != noCache {
		return cache
	}
	return i
}
