package turn_test

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/supervisor/turn"
)

func TestATurnIsAllOrNothing(t *testing.T) {
	a, b, c := rand.Text(), rand.Text(), rand.Text()
	free := func(cards ...string) bool {
		held, ok := turn.Try(cards)
		held.Release()
		return ok
	}
	first, ok := turn.Try([]string{b, c})
	require.True(t, ok)
	assert.False(t, free(a, b))
	assert.True(t, free(a), "a failed attempt keeps nothing")

	first.Keep([]string{c})
	assert.True(t, free(a, b))
	assert.False(t, free(c))
	first.Release()
	assert.True(t, free(a, b, c))
}
