package logparse

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// checkQuiet takes lines that start with "+" if they must show and "-" if they must not.
func checkQuiet(t *testing.T, script string) {
	t.Helper()
	q := NewQuiet()
	for line := range strings.Lines(strings.TrimPrefix(script, "\n")) {
		assert.Equal(t, line[0] == '-', q.Hides([]byte(line[1:])), line)
	}
}

func TestQuietNeverHidesTrouble(t *testing.T) {
	checkQuiet(t, `
-0.00.001.000 I llama_context: n_ctx = 4096
+0.00.001.000 W llama_context: n_ctx_seq (4096) < n_ctx_train (8192)
+0.00.001.000 E ggml_gallocr_reserve_n_impl: failed to allocate CUDA0 buffer of size 1
+0.00.001.000 I a_function_of_next_year: hello
+0.00.001.000 I srv  next_years_f: hello
-.....................
+......../src/ggml-cuda.cu:97: CUDA error
-0.00.001.000 I slot launch_slot_: id  1 | task -1 | sampler params: 
-	top_k = 40, top_p = 0.950
+/src/ggml.c:1: GGML_ASSERT(x) failed
+/src/ggml-backend.cpp:682: an abort of next year
-I print_info: no timestamp
+print_info: no level, so it may be a warning
`+"-\x1b[34m0.00.001.000\x1b[0m \x1b[32mI \x1b[0mprint_info: in colour\n"+
		"-\x1b[0m\x1b[34m0.00.001.000\x1b[0m \x1b[32mI \x1b[0mprint_info: after a warning's reset\n")
}

// The lines follow the format strings and levels in b10470's source.
func TestQuietOnTerseBuilds(t *testing.T) {
	checkQuiet(t, `
-0.00.001.000 I cmn  common_param: common_params_print_info: build 10470 (abc) with GNU for Linux
+0.00.001.000 I cmn  common_param: common_params_print_info: verbosity = 4 (adjust with the -lv N CLI arg)
-0.00.001.000 I cmn  common_param:   - CUDA0   : NVIDIA L4 (22000 MiB, 21000 MiB free)
-0.00.001.000 I srv          init: api_keys: ****ter2
+0.00.001.000 I using config file: /etc/llama.cpp/config.ini
+0.00.001.000 I srv    load_model: loading model 'm.gguf'
-0.00.001.000 I cmn  common_init_: fitting params to device memory ...
-0.00.001.000 I common_params_fit_impl: getting device memory data for initial parameters:
-0.00.001.000 W llama_context: n_ctx_seq (4096) < n_ctx_train (8192)
+0.00.001.000 W common_fit_params: failed to fit params to free device memory: x, abort
-0.00.001.000 I common_fit_params: fitting params to free memory took 0.10 seconds
+0.00.001.000 W llama_context: n_ctx_seq (4096) < n_ctx_train (8192)
-0.00.001.000 I srv          init: init: chat template, example_format: '<|im_start|>system
-You are a helpful assistant<|im_end|>
-'
+0.00.001.000 I srv  llama_server: listening on http://127.0.0.1:8080
-0.00.001.000 I srv  update_slots: all slots are idle
+0.00.001.000 I slot launch_slot_: id  3 | task 0 | processing task, is_child = 0
-0.00.001.000 I slot   operator(): id  3 | task 0 | new prompt, n_ctx_slot = 4096, n_keep = 0, task.n_tokens = 5
+0.00.001.000 I slot print_timing: id  3 | task 0 |        eval time =       4.55 ms /     2 tokens
`)
}
