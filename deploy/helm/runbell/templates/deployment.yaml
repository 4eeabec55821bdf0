{{- $name := include "runbell.name" . }}
{{- $sqlite := eq .Values.database "sqlite" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "runbell.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $sqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels: {{- include "runbell.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (include "runbell.labels" . | fromYaml) (.Values.podLabels | default dict) }}
      labels: {{- toYaml $labels | nindent 8 }}
      annotations:
        checksum/settings: {{ cat (include "runbell.settings" .) (toJson .Values.files) | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # Or a Service named runbell-something would add RUNBELL_ variables, which runbell reads as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not $sqlite }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "runbell.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: runbell
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: RUNBELL_CONFIG
              value: /etc/runbell/config/runbell.toml
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8640 }
            - { name: hooks, containerPort: 8641 }
          # Ten minutes, for a migration.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          # GKE's Ingress copies its health check from a readiness probe on the backend's own port.
          readinessProbe:
            httpGet: { path: /readyz, port: hooks }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if not $sqlite }}
          # Keeps answering until the Ingress has turned to the other pods: TFE may not send a webhook twice.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"]
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/runbell/config, readOnly: true }
            - { name: secrets, mountPath: /etc/runbell/secrets, readOnly: true }
            - { name: data, mountPath: /var/lib/runbell }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: secrets
          secret:
            secretName: {{ quote .Values.existingSecret }}
            defaultMode: 288 # 0440
        - name: data
          {{- if $sqlite }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
