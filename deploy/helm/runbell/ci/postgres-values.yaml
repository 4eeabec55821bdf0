# Three replicas, both Ingresses, and settings of every shape: numbers, lists, and tables within lists.
image:
  repository: registry.example.com/runbell
existingSecret: runbell
database: postgres
replicas: 3
ingress:
  className: public
  tlsSecret: runbell-tls
apiIngress:
  enabled: true
  host: runbell.internal.example.com
  className: internal
settings:
  public_url: https://runbell.example.com
  read_only: false
  http:
    queue_size: 4096
  tfe:
    address: https://tfe.example.com
    rate_share: 0.5
  sinks:
    - name: audit
      kind: webhook
      url: https://audit.example.com/in?from=runbell&format=json
      secret: { file: /etc/runbell/secrets/audit-secret }
      concurrency: 4
      retry: [5s, 1m]
      headers:
        X-Team: 'platform "core"'
  policies:
    - { name: production, workspaces: [acme/prod-*], approvals: 1 }
  rules:
    - { name: stale-plans, "on": [runbell.run.needs_confirmation], after: 7d, do: discard }
