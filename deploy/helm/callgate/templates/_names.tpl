{{- define "callgate.name" -}}
{{- ternary .Release.Name (printf "%s-callgate" .Release.Name) (contains "callgate" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "callgate.selector" -}}
app.kubernetes.io/name: callgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "callgate.labels" -}}
{{ include "callgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
