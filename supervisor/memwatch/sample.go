package memwatch

import (
	"cmp"
	"slices"
	"time"

	"llama-warden/internal/gpu"
	"llama-warden/internal/hostmem"
	"llama-warden/supervisor/status"
)

// Sample is the machine's memory at one moment.
type Sample struct {
	At    time.Time // when it was begun
	Cards []gpu.Card
	Host  *hostmem.Reading // nil if it could not be read
	Names map[int]string   // of the processes on the cards, where they are visible
}

// Card returns the card with that UUID, and whether its memory was readable.
func (s Sample) Card(uuid string) (gpu.Card, bool) {
	card := gpu.Find(s.Cards, uuid)
	return card, card.Known
}

// Holders names processes, largest first.
func (s Sample) Holders(processes []gpu.Process) []status.Holder {
	var holders []status.Holder
	for _, p := range processes {
		holders = append(holders, status.Holder{PID: p.PID, Name: s.Names[p.PID], Used: p.Used})
	}
	slices.SortFunc(holders, func(a, b status.Holder) int { return cmp.Compare(b.Used, a.Used) })
	return holders
}
