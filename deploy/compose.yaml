# A conductor behind TLS, with a worker and a validator. docs/operations.md has the steps.
name: frlm

x-node: &node
  image: frlm:0.2.0
  build:
    context: ..
    dockerfile: deploy/Containerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 330s  # for the jobs in flight

services:
  conductor:
    <<: *node
    command: [conductor, --listen, "0.0.0.0:7465", --http, "0.0.0.0:7466"]
    ports:
      - "7465:7465"  # nodes and joined machines. This link has its own TLS, pinned by the invite
    volumes:
      - conductor:/data
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:7466/healthz"]
      interval: 10s

  # The only way to the HTTP front. Caddy gets and renews the certificate for FRLM_DOMAIN.
  tls:
    image: caddy:2
    restart: unless-stopped
    command: [caddy, reverse-proxy, --from, "${FRLM_DOMAIN:-localhost}", --to, "conductor:7466"]
    ports:
      - "80:80"
      - "443:443"
    volumes:
      - certificates:/data

  worker:
    <<: *node
    command: [worker, --name, worker]
    environment:
      FRLM_INVITE: ${WORKER_INVITE:-}
      FRLM_MODEL: ${FRLM_MODEL:-}  # with none, the embedded model
      FRLM_API_KEY: ${FRLM_API_KEY:-}
    volumes:
      - worker:/data

  validator:
    <<: *node
    command: [validator, --name, validator]
    environment:
      FRLM_INVITE: ${VALIDATOR_INVITE:-}
      FRLM_MODEL: ${FRLM_MODEL:-}
      FRLM_API_KEY: ${FRLM_API_KEY:-}
    volumes:
      - validator:/data

volumes:
  conductor:
  certificates:
  worker:
  validator:
