# llama-warden --warden-config config.yaml
#
# Every key is optional, and `llama-warden help` lists them all. A flag
# (--warden-margin) or a variable (LLAMA_WARDEN_MARGIN) overrides its key here.
# Saving this file reloads it. An edit that is invalid or cannot fit is rejected,
# and the server keeps running.

# llama-server's own flags, one word to an item.
args:
  - --model
  - /srv/models/model.gguf
  - --port
  - "8080"

# Serves /metrics, /status, /livez and /readyz, with no API key.
metrics: 127.0.0.1:9180

# The real server, if it is not llama-server on PATH.
#server: /opt/llama.cpp/bin/llama-server

# When the flags cannot fit: enforce refuses, fit degrades them, observe starts anyway.
#mode: enforce

# Kept free on each device when the warden chooses a value.
#margin: 256MiB

# On a shared GPU, cap this server, or keep room for others.
#budget: 50%
#leave: 2GiB

# Never shrink the context below this many tokens.
#min-ctx: 8192

# How long to wait for memory that another program holds.
#wait: 2m

#log-format: json
