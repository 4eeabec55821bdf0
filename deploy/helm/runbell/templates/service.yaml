apiVersion: v1
kind: Service
metadata:
  name: {{ include "runbell.name" . }}
  labels: {{- include "runbell.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "runbell.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8640, targetPort: http }
    - { name: hooks, port: 8641, targetPort: hooks }
