apiVersion: v1
kind: Service
metadata:
  name: {{ include "callgate.name" . }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "callgate.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
