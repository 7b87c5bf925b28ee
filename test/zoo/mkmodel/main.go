// Command mkmodel writes one of the zoo's models, or a spec file, as GGUF.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"llama-warden/test/zoo"
)

func main() {
	var options zoo.Options
	flag.IntVar(&options.Shards, "shards", 1, "split the model into this many files")
	flag.BoolVar(&options.Random, "random", false, "fill a small f32 or f16 model with random weights")
	rank := flag.Int("lora", 0, "write a LoRA adapter of this `rank` for the model instead")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: mkmodel [flags] NAME|SPEC.json OUT.gguf")
		flag.PrintDefaults()
		fmt.Fprintf(os.Stderr, "names:\n  %s\n", strings.Join(zoo.Names(), "\n  "))
	}
	flag.Parse()
	if flag.NArg() != 2 {
		flag.Usage()
		os.Exit(2)
	}
	first, err := write(flag.Arg(0), flag.Arg(1), *rank, options)
	if err != nil {
		fmt.Fprintln(os.Stderr, "mkmodel:", err)
		os.Exit(1)
	}
	fmt.Println(first)
}

func write(name, path string, rank int, options zoo.Options) (string, error) {
	spec, err := load(name)
	if err != nil {
		return "", err
	}
	if rank > 0 {
		spec = spec.Adapter(rank)
	}
	return spec.Write(path, options)
}

func load(name string) (zoo.Spec, error) {
	if !strings.HasSuffix(name, ".json") {
		return zoo.Load(name)
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return zoo.Spec{}, err
	}
	return zoo.Parse(text)
}
