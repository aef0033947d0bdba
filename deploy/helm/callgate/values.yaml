# No image is published. Build deploy/Dockerfile, and push it to where your cluster pulls from.
image:
  repository: callgate
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# config.yaml. The chart sets the addresses, the ports and server.replicas. Pods load a change without a restart.
config:
  server:
    drain_timeout: 300
  # Helm would merge your backends with any given here, so the default, Ollama at http://ollama:11434, is in the template.
  backends: {}
  models: {}

# A Secret that you create. Its value holds the clients' keys, with commas or line breaks between them.
apiKeys:
  secretName: callgate
  secretKey: api-keys

# A Secret with the URL of a Redis or Valkey server. Several replicas keep no responses without it.
store:
  secretName: ""
  secretKey: store-url

# For ${NAME} in the config, such as an engine's key, and for files, such as a private CA.
env: []
envFrom: []
volumes: []
volumeMounts: []

replicaCount: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}

service:
  type: ClusterIP
  port: 8400

# It needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
