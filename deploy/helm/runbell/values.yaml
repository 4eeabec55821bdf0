image:
  # Required. The image of your release, or one that you build from deploy/docker/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the name of a Secret. Each of its keys becomes a file in /etc/runbell/secrets.
existingSecret: ""

# sqlite: one replica on a volume. postgres: any number, with the URL in the Secret's key database-url.
database: sqlite
replicas: 1

# For sqlite. The claim outlives the release.
persistence:
  size: 5Gi
  storageClass: ""
  existingClaim: ""

# runbell.toml, as YAML: any key of docs/settings.md but listen, hooks_listen and database. null removes a key.
# It is kept in a ConfigMap, so name secrets by their files. A change restarts the pods.
settings:
  # Where TFE reaches runbell, such as https://runbell.example.com. The Ingress takes its host from it.
  public_url: null
  log:
    format: json
  tfe:
    token: { file: /etc/runbell/secrets/tfe-token }
    webhook_secrets:
      - file: /etc/runbell/secrets/webhook-secret
  tokens:
    - name: admin
      token: { file: /etc/runbell/secrets/admin-token }
      scopes: [admin]

# Further files in /etc/runbell/config, by name: a rule's rollout file, or a certificate authority.
files: {}

# It has both ports. Any type but ClusterIP therefore opens the API and /metrics too.
service:
  type: ClusterIP
  annotations: {}

# /hooks alone, on the port that serves nothing else.
ingress:
  enabled: true
  className: ""
  annotations: {}
  # Leave it empty if TLS is added elsewhere.
  tlsSecret: ""

# The API, the dashboard and /metrics, which needs no token. Keep it to your own network.
# For single sign-on, give its address as settings.auth.oidc.dashboard_url.
apiIngress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tlsSecret: ""

resources:
  requests: { cpu: 100m, memory: 128Mi }

# More variables, such as HTTPS_PROXY, in the form that a container takes.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
