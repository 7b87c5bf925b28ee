// Package report puts a plan into words, a table and JSON. Secrets are redacted, and every
// command can be pasted into a shell.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/llama"
)

// Changes says in one line each what a plan changes and what clients will notice, such as
// "context 40960 -> 20480" and "longer prompts get HTTP 400". Either may be empty.
func Changes(p planner.Plan) (what, effect string) {
	var whats, effects []string
	for _, c := range p.Changes {
		whats = append(whats, fmt.Sprintf("%s %s -> %s", c.What, c.From, c.To))
		if c.Effect != "" && !slices.Contains(effects, c.Effect) {
			effects = append(effects, c.Effect)
		}
	}
	return strings.Join(whats, ", "), strings.Join(effects, "; ")
}

// command is the line that runs l, with the variables that it adds to those of typed.
func command(typed, l llama.Launch) string {
	words := []string{cmp.Or(l.Build.Path, "llama-server")}
	return strings.Join(append(addedEnv(typed, l), shellescape.QuoteCommand(append(words, l.RedactedArgs()...))), " ")
}

// addedEnv holds only what the planner set, so no secret.
func addedEnv(typed, l llama.Launch) []string {
	return slices.DeleteFunc(slices.Clone(l.Env), func(v string) bool { return slices.Contains(typed.Env, v) })
}

// card is the short name of a device's model: "RTX 3060".
func card(d estimator.Device) string {
	return strings.TrimPrefix(strings.TrimPrefix(d.Description, "NVIDIA "), "GeForce ")
}

func count(n int) string { return humanize.Comma(int64(n)) }
