apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "runbell.name" . }}
  labels: {{- include "runbell.labels" . | nindent 4 }}
data:
  runbell.toml: |
    {{- include "runbell.settings" . | nindent 4 }}
