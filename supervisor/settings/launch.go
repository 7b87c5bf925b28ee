package settings

import (
	"context"

	"llama-warden/internal/llamabin"
	"llama-warden/llama"
)

// Launch finds the server, and reads Args and env as that binary will.
func (s Settings) Launch(ctx context.Context, env []string) (llama.Launch, error) {
	build, err := s.Build(ctx, env)
	if err != nil {
		return llama.Launch{}, err
	}
	return llama.Parse(build, s.Args, env)
}

// Build finds the server, and what it can do.
func (s Settings) Build(ctx context.Context, env []string) (llama.Build, error) {
	path, err := llamabin.Find(s.Server)
	if err != nil {
		return llama.Build{}, err
	}
	return llamabin.Inspect(ctx, path, env, s.StateDir)
}
