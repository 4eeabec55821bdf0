name: runbell

services:
  runbell:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    restart: unless-stopped
    environment:
      RUNBELL_CONFIG: /etc/runbell/runbell.toml
    ports:
      - 127.0.0.1:8640:8640 # The API, the dashboard and the metrics
      - 127.0.0.1:8641:8641 # Webhooks alone: point the proxy that adds TLS here
    volumes:
      - data:/var/lib/runbell
      # The folder, since a mounted file would keep its old text when an editor replaces it.
      # A rule's rollout file goes there too.
      - ./config:/etc/runbell:ro
    secrets: [webhook-secret, tfe-token]
    healthcheck:
      # The image has no curl.
      test: [CMD, bash, -c, 'exec 3<>/dev/tcp/127.0.0.1/8641 && printf "GET /readyz HTTP/1.0\r\n\r\n" >&3 && grep -q " 200 " <&3']
      start_period: 10m
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:

secrets:
  webhook-secret:
    file: secrets/webhook-secret
  tfe-token:
    file: secrets/tfe-token
