# Set the image to where you pushed configs/docker/Dockerfile, and the claim to
# one that holds your model.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
  labels: {app.kubernetes.io/name: llama-warden}
spec:
  replicas: 1
  # A rolling update would wait for ever on a cluster with no spare GPU.
  strategy: {type: Recreate}
  progressDeadlineSeconds: 1800
  selector:
    matchLabels: {app.kubernetes.io/name: llama-warden, app.kubernetes.io/instance: llama}
  template:
    metadata:
      labels: {app.kubernetes.io/name: llama-warden, app.kubernetes.io/instance: llama}
    spec:
      # Longer than drain-timeout, so that answers in flight can finish.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      # Service links would add LLAMA_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: llama
          image: llama-warden:latest
          imagePullPolicy: IfNotPresent
          args: [--warden-config, /etc/llama-warden/config.yaml, --warden-metrics, ":9180"]
          env:
            - {name: HOME, value: /var/lib/llama-warden}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9180}
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {nvidia.com/gpu: 1, memory: 16Gi}
          # /livez passes while the warden's loop turns, through loads and recoveries of
          # any length. Never point these two at /health, which fails during both.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The pod stays in the Service for the first minute of a recovery, during
          # which the warden holds requests. With several replicas, lower the threshold.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 12
          # A refusal then shows in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole directory: a subPath mount never sees an edit.
            - {name: config, mountPath: /etc/llama-warden, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: state, mountPath: /var/lib/llama-warden}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: llama}}
        - {name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: llama
data:
  config.yaml: |
    log-format: json
    args:
      - --model
      - /models/model.gguf
---
apiVersion: v1
kind: Service
metadata:
  name: llama
spec:
  selector: {app.kubernetes.io/name: llama-warden, app.kubernetes.io/instance: llama}
  ports:
    - {name: http, port: 8080, targetPort: http}
