package logparse

import (
	"regexp"
	"strings"
)

// ParseDryRun reads what llama-fit-params printed: the rows of --fit-print, or else the first memory breakdown
// in its log. The last row is the Host's. There are none if the output was cut short.
func ParseDryRun(stdout, stderr string) []Buffers {
	rows := regexp.MustCompile(`(?m)^(\S+) (\d{1,12}) (\d{1,12}) (\d{1,12}) ?$`).FindAllStringSubmatch(stdout, -1)
	if rows == nil {
		_, table, _ := strings.Cut(stderr, "| memory breakdown [MiB]")
		table, _, _ = strings.Cut(table, "| memory breakdown [MiB]")
		row := regexp.MustCompile(`breakdown_print: \| +- (\S+)[^|]*\|.*\d+ = +(\d{1,12}) \+ +(\d{1,12}) \+ +(\d{1,12})`)
		rows = row.FindAllStringSubmatch(table, -1)
	}
	var buffers []Buffers
	for _, row := range rows {
		b := Buffers{Device: row[1], Model: wholeMiB(row[2]), KV: wholeMiB(row[3]), Compute: wholeMiB(row[4])}
		if last := len(buffers) - 1; last >= 0 && buffers[last].Device == Host {
			buffers[last].Model += b.Model // the rows after it are other host buffers, such as CPU_REPACK
			continue
		}
		buffers = append(buffers, b)
	}
	if len(buffers) == 0 || buffers[len(buffers)-1].Device != Host {
		return nil
	}
	return buffers
}
