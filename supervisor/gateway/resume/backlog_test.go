package resume

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestABacklogGivesBackWhatItGot(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		var want []string
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				want = append(want, rapid.StringOfN(rapid.RuneFrom([]rune("ab")), 0, 200, -1).Draw(t, "run"))
				b.push([]byte(want[len(want)-1]))
			},
			"pop": func(t *rapid.T) {
				if require.Equal(t, len(want) > 0, b.size() > 0); len(want) > 0 {
					require.Equal(t, want[0], string(b.pop()))
					want = want[1:]
				}
			},
		})
	})
}

func TestAnAnswerThatOutgrowsTheBacklogIsKeptInOrder(t *testing.T) {
	t.Parallel()
	const tokens = 10_000
	sent := New("/v1/chat/completions")
	var want strings.Builder
	for i := range tokens {
		text := strings.Repeat(fmt.Sprint(i, " "), 10)
		if i == tokens-10 {
			text = strings.Repeat("x", maxRun)
		}
		want.WriteString(text)
		sent.Record(fmt.Appendf(nil, `data: {"choices":[{"index":0,"delta":{"content":%q}}]}`+eventEnd, text))
		require.LessOrEqual(t, sent.unread.size(), maxUnread)
	}
	assert.Equal(t, tokens, sent.Tokens())
	assert.Equal(t, want.String(), sent.choice(0).text(part{kind: content}))
}
