apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "callgate.name" . }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  selector:
    matchLabels: {{- include "callgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "callgate.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.config.server.drain_timeout 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: callgate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [callgate, serve]
          args: [--config, /etc/callgate/config.yaml, --host, 0.0.0.0, --port, "8400", --probe-port, "8401"]
          env:
            - {name: HF_HOME, value: /tmp/huggingface}
            - name: CALLGATE_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: {{ required "apiKeys.secretName must name a Secret" .Values.apiKeys.secretName | quote }}
                  key: {{ .Values.apiKeys.secretKey | quote }}
            {{- if .Values.store.secretName }}
            - name: CALLGATE_STORE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.store.secretName | quote }}
                  key: {{ .Values.store.secretKey | quote }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom: {{- toYaml .Values.envFrom | nindent 12 }}
          ports:
            - {name: api, containerPort: 8400}
            - {name: probes, containerPort: 8401}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # Until the Service has stopped sending it connections.
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/callgate, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "callgate.name" . }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "callgate.selector" . | nindent 14 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
