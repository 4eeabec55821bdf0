{{- $name := include "runbell.name" . }}
{{- if .Values.ingress.enabled }}
{{- $host := .Values.settings.public_url | default "" | urlParse | pluck "hostname" | first | lower }}
---
{{ include "runbell.ingress" (dict "root" . "name" $name "values" .Values.ingress
    "host" $host "path" "/hooks" "port" "hooks") }}
{{- end }}
{{- if .Values.apiIngress.enabled }}
---
{{ include "runbell.ingress" (dict "root" . "name" (printf "%s-api" $name) "values" .Values.apiIngress
    "host" .Values.apiIngress.host "path" "/" "port" "http") }}
{{- end }}
