# The nightly service and its dashboard: docker compose up --build. See docs/containers.md.
services:
  perfbisect:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      network: host
      args:
        BASE: ${BASE:-debian:bookworm-slim}
        BUILDER: ${BUILDER:-rust:1.100-bookworm}
        PACKAGES: ${PACKAGES:-g++ make cmake git}
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    cap_drop: [ALL]
    # Docker's system call filter blocks the profiler that identifies a slow function.
    security_opt: ["no-new-privileges:true", "seccomp:unconfined"]
    ports: ["${PERFBISECT_PORT:-127.0.0.1:8080}:8080"]
    environment:
      PERFBISECT_URL: ${PERFBISECT_URL:-http://127.0.0.1:8080}
      PERFBISECT_TOKEN: ${PERFBISECT_TOKEN:-}
      PERFBISECT_WEBHOOK: ${PERFBISECT_WEBHOOK:-}
      PERFBISECT_CHANNEL: ${PERFBISECT_CHANNEL:-}
    volumes:
      - ${PERFBISECT_CONFIG:-./config}:/etc/perfbisect:ro
      - store:/var/lib/perfbisect
      - cache:/var/cache/perfbisect

volumes:
  store:
  cache:
