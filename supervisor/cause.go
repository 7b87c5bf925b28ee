package supervisor

import (
	"cmp"
	"fmt"
	"strings"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/status"
)

// maxNamed keeps a notice to one line on a card with many small users.
const maxNamed = 3

// A cause is why a server was replaced.
type cause struct {
	kind diagnosis.Cause
	// Both complete "because ...". Only the log gets the private one, which may name other processes.
	reason, private string
}

func because(kind diagnosis.Cause, reason string) cause { return cause{kind, reason, reason} }

// blaming gives the neighbours as the reason, if there are any.
func (c cause) blaming(crowd memwatch.Crowd) cause {
	if crowd.Held >= bytesize.MiB {
		c.reason = fmt.Sprintf("other programs hold %s of %s", crowd.Held, crowd.Device)
		c.private = cmp.Or(describe(crowd.Holders), c.reason)
	}
	return c
}

func describe(holders []status.Holder) string {
	var each []string
	for _, holder := range holders[:min(len(holders), maxNamed)] {
		each = append(each, holder.String())
	}
	return strings.Join(each, ", ")
}
