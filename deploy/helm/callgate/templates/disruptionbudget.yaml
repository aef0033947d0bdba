{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "callgate.name" . }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow  # Or engines that are down would keep nodes from being drained.
  selector:
    matchLabels: {{- include "callgate.selector" . | nindent 6 }}
{{- end }}
