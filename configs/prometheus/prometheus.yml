# For docker/compose.yaml, in which the warden's host name is "llama".
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: llama-warden
    static_configs:
      - targets: ["llama:9180"]
