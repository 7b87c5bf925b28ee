// Package llama knows llama-server from the outside: what a given binary can
// do, how it reads its arguments and environment, and how to change them.
package llama

// Build is one llama-server binary and what is known of it.
type Build struct {
	Path string
	ID   string // changes when the binary or its libraries do

	// The binary is proven to be an upstream build from First to Last, or a
	// fork of one. Number is the best guess within that range.
	First, Last, Number int
}

// Assume returns a build that is known only by its number.
func Assume(number int) Build {
	return Build{First: number, Last: number, Number: number}
}

// Has reports whether the build includes c. It is a guess unless Knows(c).
func (b Build) Has(c Change) bool { return b.Number >= int(c) }

// Knows reports whether the build lies wholly on one side of c.
func (b Build) Knows(c Change) bool { return b.First >= int(c) || b.Last < int(c) }
