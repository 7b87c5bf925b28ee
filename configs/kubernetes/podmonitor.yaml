# For the Prometheus Operator. Add the labels that your Prometheus selects monitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: llama-warden
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: llama-warden}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: 15s}
