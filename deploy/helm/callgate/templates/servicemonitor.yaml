{{- if .Values.serviceMonitor.enabled }}
# A Service of its own, so that pods which are not ready are scraped too.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "callgate.name" . }}-metrics
  labels:
    {{- include "callgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "callgate.selector" . | nindent 4 }}
  ports:
    - {name: probes, port: 8401, targetPort: probes}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "callgate.name" . }}
  labels:
    {{- include "callgate.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "callgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: probes, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
