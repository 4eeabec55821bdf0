apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "runbell.name" . }}
  labels: {{- include "runbell.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
  runbell.toml: |
    {{- include "runbell.settings" . | nindent 4 }}
