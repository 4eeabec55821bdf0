{{- /* Renders nothing: it refuses values that could only fail in the cluster. */ -}}
{{- $settings := .Values.settings }}
{{- if not .Values.image.repository }}
  {{- fail "image.repository: build deploy/docker/Dockerfile, push the image, and name it here" }}
{{- end }}
{{- if not .Values.existingSecret }}
  {{- fail "existingSecret: name a Secret with the keys webhook-secret, tfe-token and admin-token" }}
{{- end }}
{{- if and (eq .Values.database "sqlite") (gt (int .Values.replicas) 1) }}
  {{- fail "replicas: SQLite takes one process; set replicas to 1, or database to postgres" }}
{{- end }}
{{- if and (eq .Values.database "postgres") .Values.persistence.existingClaim }}
  {{- fail "persistence.existingClaim: with PostgreSQL no volume is used; remove it, or set database to sqlite" }}
{{- end }}
{{- range list "listen" "hooks_listen" "database" }}
  {{- if hasKey $settings . }}
    {{- fail (printf "settings.%s: the chart sets this; remove it" .) }}
  {{- end }}
{{- end }}
{{- if not ($settings.tfe).webhook_secrets }}
  {{- fail "settings.tfe.webhook_secrets: name at least one, as {file: /etc/runbell/secrets/KEY}" }}
{{- end }}
{{- if not $settings.tokens }}
  {{- fail "settings.tokens: name at least one; a token that a pod made for itself would be known to it alone" }}
{{- end }}
{{- if and .Values.ingress.enabled (not (regexMatch "^https?://[^/]+/?$" (toString $settings.public_url))) }}
  {{- fail "settings.public_url: the Ingress needs one with no path, such as https://runbell.example.com" }}
{{- end }}
{{- if and ($settings.auth).oidc (not (($settings.auth).oidc).dashboard_url) }}
  {{- fail "settings.auth.oidc.dashboard_url: public_url serves only the hooks, so give the dashboard's own address" }}
{{- end }}
{{- if and .Values.apiIngress.enabled (not .Values.apiIngress.host) }}
  {{- fail "apiIngress.host: name the host for the API and the dashboard" }}
{{- end }}
