package resume

import (
	"encoding/binary"
	"slices"
)

// A backlog is a queue of runs of events that have not been read, and in most streams never will be. One run differs
// little from the next, so only the middle in which it does is kept.
type backlog struct {
	changes        []byte // for each run: the lengths of its unchanged head, its unchanged tail and its middle; the middle
	pushed, popped []byte // the latest of each
}

func (b *backlog) size() int { return len(b.changes) }

func (b *backlog) push(run []byte) {
	last := b.pushed
	head, tail, most := 0, 0, min(len(run), len(last))
	for head < most && run[head] == last[head] {
		head++
	}
	for head+tail < most && run[len(run)-1-tail] == last[len(last)-1-tail] {
		tail++
	}
	middle := run[head : len(run)-tail]
	for _, length := range [...]int{head, tail, len(middle)} {
		b.changes = binary.AppendUvarint(b.changes, uint64(length))
	}
	b.changes, b.pushed = append(b.changes, middle...), append(b.pushed[:0], run...)
}

// pop takes the oldest run. There must be one.
func (b *backlog) pop() []byte {
	head, tail, middle := b.length(), b.length(), b.length()
	b.popped = slices.Concat(b.popped[:head], b.changes[:middle], b.popped[len(b.popped)-tail:])
	b.changes = b.changes[middle:]
	return b.popped
}

func (b *backlog) length() int {
	length, size := binary.Uvarint(b.changes)
	b.changes = b.changes[size:]
	return int(length)
}
