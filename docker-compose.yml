# Two gateways that share a store, behind a balancer that ends TLS. See docs/teams.md.

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # it rotates

x-gateway: &gateway
  <<: *confined
  build: .
  init: true
  env_file: .env # any other THINWIRE_* setting
  environment:
    THINWIRE_TOKEN: "${THINWIRE_TOKEN:?put the admin token in .env, as docs/teams.md shows}"
    THINWIRE_STORE: "redis://:${VALKEY_PASSWORD:?put a password for the store in .env}@valkey:6379"
    THINWIRE_HOST: 0.0.0.0
    THINWIRE_PORT: "8484"
  tmpfs: [/tmp]
  networks: [default, store]
  stop_grace_period: 10m # for open streams to finish
  depends_on:
    valkey: { condition: service_healthy }

services:
  balancer:
    <<: *confined
    image: haproxy:3.2-alpine
    user: haproxy
    ports:
      - "${HTTPS_PORT:-8443}:8443"
    environment:
      LISTEN: ":8443"
      HEALTH: 127.0.0.1:8404
      CERTIFICATE: /run/secrets/certificate
      GATEWAY_1: gateway-1:8484
      GATEWAY_2: gateway-2:8484
    secrets: [certificate]
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8404/health"]
      interval: 5s
    stop_grace_period: 10m
    depends_on:
      gateway-1: { condition: service_healthy }
      gateway-2: { condition: service_healthy }

  gateway-1:
    <<: *gateway
    volumes: ["index-1:/var/lib/thinwire"]

  gateway-2:
    <<: *gateway
    volumes: ["index-2:/var/lib/thinwire"]

  valkey:
    <<: *confined
    image: valkey/valkey:8-alpine
    user: valkey
    command: [valkey-server, /etc/valkey.conf, --dir, /data, --requirepass, "${VALKEY_PASSWORD}"]
    environment:
      REDISCLI_AUTH: "${VALKEY_PASSWORD}"
    volumes:
      - ./deploy/valkey.conf:/etc/valkey.conf:ro
      - store:/data
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 2m # it answers once it has read its file

networks:
  store:
    internal: true

secrets:
  certificate:
    file: ./deploy/tls/thinwire.pem

volumes:
  store:
  # Each gateway's index of the shared traces and copy of the users. It rebuilds both if lost.
  index-1:
  index-2:
