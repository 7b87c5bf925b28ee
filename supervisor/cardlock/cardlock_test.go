package cardlock_test

import (
	"crypto/rand"
	"testing"

	"llama-warden/supervisor/cardlock"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATurnIsAllOrNothing(t *testing.T) {
	a, b, c := rand.Text(), rand.Text(), rand.Text()
	free := func(cards ...string) bool {
		held, ok := cardlock.Try(cards)
		held.Release()
		return ok
	}
	first, ok := cardlock.Try([]string{b, c})
	require.True(t, ok)
	assert.False(t, free(a, b))
	assert.True(t, free(a), "a failed attempt keeps nothing")

	first.Keep([]string{c})
	assert.True(t, free(a, b))
	assert.False(t, free(c))
	first.Release()
	assert.True(t, free(a, b, c))
}
