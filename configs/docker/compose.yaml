# MODELS=/srv/models MODEL=model.gguf docker compose -f configs/docker/compose.yaml up
name: llama-warden

services:
  llama:
    build:
      context: ../..
      dockerfile: configs/docker/Dockerfile
    image: llama-warden
    command: [--model, "/models/${MODEL:?name a GGUF file in MODELS}"]
    environment:
      LLAMA_WARDEN_METRICS: ":9180"
      # Downloaded models, and the GPU driver's compiled kernels.
      HOME: /var/lib/llama-warden
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - "${MODELS:?name the folder that holds the model}:/models:ro"
      - state:/var/lib/llama-warden
    user: "65532:65532"
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Docker cannot exempt exit 78, so it retries a refusal too, at most once a minute.
    restart: unless-stopped
    # Longer than drain-timeout, so that answers in flight can finish.
    stop_grace_period: 90s
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

volumes:
  state:
  metrics:
