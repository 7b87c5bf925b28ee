// Package report puts a plan into words, a table and JSON. Secrets are redacted, and every
// command can be pasted into a shell.
package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/supervisor/status"
)

// Decision is a plan, and all that it was made from.
type Decision struct {
	planner.Plan
	Request planner.Request
	Lessons []status.Lesson
	At      time.Time
	Files   estimator.Files
	Quants  []Model // the same launch with each model of its repository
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

func count(n int) string { return humanize.Comma(int64(n)) }
