# Your agent, callgate and Ollama in one pod. Both APIs stay on loopback, so they need no key.
# Set the images of `callgate` and `agent`, and the model.
apiVersion: v1
kind: ConfigMap
metadata:
  name: callgate-ollama
data:
  config.yaml: |
    server:
      probe_port: 8401  # The only port on the pod's address.
      drain_timeout: 30
    backends:
      engine: {type: ollama, url: "http://127.0.0.1:11434"}
    models:
      local: {backend: engine, model: "qwen3:8b"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-with-ollama
spec:
  replicas: 1
  selector:
    matchLabels: {app: agent-with-ollama}
  template:
    metadata:
      labels: {app: agent-with-ollama}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8401"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      # Native sidecars start in this order and stop in the reverse one, so each outlives its users.
      initContainers:
        - name: engine
          restartPolicy: Always
          image: ollama/ollama:0.24.0
          env:
            - {name: OLLAMA_HOST, value: "127.0.0.1:11434"}
            - {name: OLLAMA_NO_CLOUD, value: "1"}
          lifecycle:
            postStart:
              exec:
                command: [sh, -c, "until ollama list; do sleep 1; done; ollama pull qwen3:8b"]
          volumeMounts:
            - {name: models, mountPath: /root/.ollama}
          resources:
            limits: {nvidia.com/gpu: 1}
        - name: callgate
          restartPolicy: Always
          image: callgate:0.1.0
          command: [callgate, serve, --config, /etc/callgate/config.yaml]
          env:
            - {name: HF_HOME, value: /tmp/huggingface}
          ports:
            - {name: probes, containerPort: 8401}
          startupProbe:  # The agent waits for it, and so for the engine's download.
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/callgate, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: agent
          image: your-agent:1.0
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8400/v1"}
            - {name: OPENAI_API_KEY, value: unused}
      volumes:
        - {name: config, configMap: {name: callgate-ollama}}
        - {name: tmp, emptyDir: {}}
        - {name: models, emptyDir: {}}  # A persistent volume saves the download.
