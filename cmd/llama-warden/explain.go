package main

import (
	"cmp"
	"errors"
	"io"
	"os"

	"llama-warden/cmd/llama-warden/explain"
	"llama-warden/llama"
)

func explainLog(args []string) int {
	args, asJSON := cutSwitch(args, "--json")
	if len(args) > 1 {
		return finish(llama.Invalid(errors.New("explain reads one file, or standard input")))
	}
	var log io.Reader = os.Stdin
	if path := cmp.Or(args...); path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return finish(err)
		}
		defer file.Close()
		log = file
	}
	finding, err := explain.Read(log)
	switch {
	case err != nil:
		return finish(err)
	case asJSON:
		return finish(finding.WriteJSON(os.Stdout))
	}
	return finish(finding.WriteText(os.Stdout))
}
