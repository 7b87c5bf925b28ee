package main

import (
	"errors"
	"slices"
	"strings"

	"llama-warden/llama"
)

// cutSwitch removes a flag from args, and reports whether it was there.
func cutSwitch(args []string, flag string) (rest []string, found bool) {
	rest = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == flag })
	return rest, len(rest) < len(args)
}

// cutOption removes a flag and its value from args. A flag parser would misread llama-server's flags around it.
func cutOption(args []string, flag string) (rest []string, value string, err error) {
	for i := 0; i < len(args); i++ {
		switch joined, isJoined := strings.CutPrefix(args[i], flag+"="); {
		case isJoined:
			value = joined
		case args[i] != flag:
			rest = append(rest, args[i])
		case i+1 == len(args):
			return nil, "", llama.Invalid(errors.New(flag + " needs a value"))
		default:
			i++
			value = args[i]
		}
	}
	return rest, value, nil
}
