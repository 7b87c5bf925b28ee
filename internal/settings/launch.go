package settings

import (
	"context"

	"llama-warden/internal/llama"
)

// Launch finds the server, and reads Args and env as that binary will.
func (s Settings) Launch(ctx context.Context, env []string) (llama.Launch, error) {
	path, err := llama.Find(s.Server)
	if err != nil {
		return llama.Launch{}, err
	}
	build, err := llama.Probe(ctx, path, env, s.StateDir)
	if err != nil {
		return llama.Launch{}, err
	}
	return llama.Parse(build, s.Args, env)
}
