{{- $config := deepCopy .Values.config }}
{{- $replicas := ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled }}
{{- $_ := set $config.server "replicas" (max $replicas 1) }}
{{- if not $config.backends }}
{{- $_ := set $config "backends" (dict "ollama" (dict "type" "ollama" "url" "http://ollama:11434")) }}
{{- end }}
{{- if .Values.store.secretName }}
{{- $_ := set $config "store" (merge (dict "url" "${CALLGATE_STORE_URL}") ($config.store | default dict)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "callgate.name" . }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
