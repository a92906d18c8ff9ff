# RANGESIGHT_TOKEN=$(openssl rand -hex 24) docker compose -f docker/compose.yaml up --build
name: rangesight

services:
  rangesight:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    init: true
    environment:
      RANGESIGHT_TOKEN: ${RANGESIGHT_TOKEN:?choose a token}
      RANGESIGHT_CONFIG: /etc/rangesight/site.toml
    ports:
      # Published ports bypass the host's firewall. RANGESIGHT_BIND=0.0.0.0 opens it to the network.
      - ${RANGESIGHT_BIND:-127.0.0.1}:8000:8000
    volumes:
      - model:/data
      - ./site.toml:/etc/rangesight/site.toml:ro
      # A mount, not `devices`, because a reconnected camera gets new nodes. The rules below
      # restrict which of them can be opened.
      - /dev:/dev
    device_cgroup_rules:
      - c 189:* rw # USB
      - c 81:* rw # Video4Linux, for RealSense
    read_only: true
    tmpfs:
      - /tmp
      - /dev/shm # Hides the host's.
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  model:
