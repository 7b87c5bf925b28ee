package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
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

// cutSize is cutOption for an amount of memory, which is zero if the flag is absent.
func cutSize(args []string, flag string) (rest []string, size bytesize.Bytes, err error) {
	rest, value, err := cutOption(args, flag)
	if err != nil || value == "" {
		return rest, 0, err
	}
	if size, err = bytesize.Parse(value); err != nil || size < bytesize.MiB {
		return nil, 0, llama.Invalid(fmt.Errorf("%s: %q is not a size such as 64G", flag, value))
	}
	return rest, size, nil
}

// checkStart says what was meant by a first word that is no flag. llama-server takes no such word.
func checkStart(args []string) error {
	switch {
	case len(args) == 0 || strings.HasPrefix(args[0], "-"):
		return nil
	case strings.Contains(args[0], "://"):
		return llama.Invalid(errors.New("a model's address needs its flag: -mu ADDRESS"))
	case strings.HasSuffix(args[0], ".gguf"):
		return llama.Invalid(fmt.Errorf("a model needs its flag: -m %s", shellescape.Quote(args[0])))
	case strings.Count(args[0], "/") == 1:
		return llama.Invalid(fmt.Errorf("a repository needs its flag: -hf %s", shellescape.Quote(args[0])))
	}
	return llama.Invalid(fmt.Errorf("%q is neither a command nor a flag; see `llama-warden help`", args[0]))
}

func asksForHelp(args []string) bool {
	return slices.Contains(args, "--help") || slices.Contains(args, "-h")
}
