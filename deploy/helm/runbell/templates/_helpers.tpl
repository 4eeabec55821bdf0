{{- define "runbell.name" -}}
{{- $name := ternary .Release.Name (printf "%s-runbell" .Release.Name) (contains "runbell" .Release.Name) -}}
{{- $name | trunc 59 | trimSuffix "-" -}}
{{- end }}

{{- define "runbell.selector" -}}
app.kubernetes.io/name: runbell
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "runbell.labels" -}}
{{ include "runbell.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* One value, on one line. Helm's toToml may write 4 as 4.0; JSON's scalars are TOML's too. */}}
{{- define "runbell.toml" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $items = append $items (printf "%s = %s" (toRawJson $key) (include "runbell.toml" $value)) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{ %s }" (join ", " $items) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $items = append $items (include "runbell.toml" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toRawJson . -}}
{{- end -}}
{{- end }}

{{- define "runbell.settings" -}}
listen = "0.0.0.0:8640"
hooks_listen = "0.0.0.0:8641"
{{- if eq .Values.database "sqlite" }}
database = "sqlite:///var/lib/runbell/runbell.db"
{{- else }}
database = { file = "/etc/runbell/secrets/database-url" }
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- if not (kindIs "invalid" $value) }}
{{ toRawJson $key }} = {{ include "runbell.toml" $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes root, name, values, host, path and port. */}}
{{- define "runbell.ingress" -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .name }}
  labels: {{- include "runbell.labels" .root | nindent 4 }}
  {{- with .values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .values.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .values.tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .values.tlsSecret }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: {{ .path }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "runbell.name" .root }}
                port:
                  name: {{ .port }}
{{- end }}
