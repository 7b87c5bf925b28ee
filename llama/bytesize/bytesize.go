// Package bytesize gives amounts of memory a type, and one way to be read and written.
package bytesize

import (
	"fmt"

	"github.com/docker/go-units"
	"github.com/dustin/go-humanize"
)

// Bytes is an amount of memory. It is signed, so that a shortfall is a plain subtraction.
type Bytes int64

// The binary units, which llama.cpp and nvidia-smi both print.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// Parse reads a size such as "256MiB" or "24G". Every unit is binary, as on the box of a GPU.
func Parse(text string) (Bytes, error) {
	n, err := units.RAMInBytes(text)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%q is not a size such as 256MiB or 12GiB", text)
	}
	return Bytes(n), nil
}

// Figure is b to the nearest MiB, without the unit: "14,067".
func (b Bytes) Figure() string {
	return humanize.Comma(int64((b + MiB/2) >> 20))
}

// String is b to the nearest MiB: "14,067 MiB".
func (b Bytes) String() string { return b.Figure() + " MiB" }

// RoundUp returns the smallest multiple of unit that holds b.
func (b Bytes) RoundUp(unit Bytes) Bytes { return (b + unit - 1) / unit * unit }
