# Runs Copse on PostgreSQL and exports traces to Phoenix. See docs/operations.md for how to start it.
name: copse

services:
  copse:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      COPSE_KEY: ${COPSE_KEY:?set it in deploy/.env, to the output of openssl rand -hex 32}
      COPSE_DATABASE_URL: postgres://copse@postgres/copse
      # The password is not in the URL, where some characters would need escaping.
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in deploy/.env, to the output of openssl rand -hex 32}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://phoenix:6006
      OTEL_EXPORTER_OTLP_HEADERS: authorization=Bearer%20${PHOENIX_ADMIN_SECRET:-}
      COPSE_TRACE_CONTENT: ${COPSE_TRACE_CONTENT:-false}
    ports:
      - 127.0.0.1:7070:7070
    networks: [database, traces]
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    stop_grace_period: 20s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: copse
      POSTGRES_PASSWORD: *password
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Checks over TCP, because the temporary server that initializes the database listens only on a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=copse]
      interval: 2s
      retries: 30
    restart: unless-stopped

  phoenix:
    image: arizephoenix/phoenix:version-20.26.1
    environment:
      PHOENIX_WORKING_DIR: /mnt/data
      # Every local OS user can connect to a port that is published on loopback.
      PHOENIX_ENABLE_AUTH: "true"
      PHOENIX_SECRET: ${PHOENIX_SECRET:?set it in deploy/.env, to the output of openssl rand -hex 32}
      PHOENIX_ADMIN_SECRET: &phoenix_admin ${PHOENIX_ADMIN_SECRET:?set it in deploy/.env, to the output of openssl rand -hex 32}
      PHOENIX_DEFAULT_ADMIN_INITIAL_PASSWORD: *phoenix_admin
    ports:
      - 127.0.0.1:6006:6006
    volumes:
      - phoenix:/mnt/data
    networks: [traces]
    restart: unless-stopped

networks:
  database:
    internal: true
  traces:

volumes:
  postgres:
  phoenix:
