package estimator_test

import (
	"testing"

	"llama-warden/estimator"
)

func BenchmarkEstimate(b *testing.B) {
	for _, name := range []string{"llama3-70b-iq3m", "deepseek-v3-mla-q2kl", "gemma3-27b-q4km", "qwen3-next-80b-q4km"} {
		b.Run(name, func(b *testing.B) {
			files, launch := prepare(b, 7880, name, "-c", "16384")
			e, devices := estimator.New(files, launch), cards(400, 200)
			for b.Loop() {
				e.Estimate(launch.Spec, devices)
			}
		})
	}
}

func BenchmarkNew(b *testing.B) {
	files, launch := prepare(b, 7880, "deepseek-v3-mla-q2kl", "-ncmoe", "58")
	for b.Loop() {
		estimator.New(files, launch)
	}
}
