# Needs three secrets in the environment or in .env; docs/operating.md shows how to make them.
name: gpubroker

x-gpubroker: &gpubroker
  build: .
  restart: unless-stopped
  environment:
    DATABASE_URL: postgresql://gpubroker:${POSTGRES_PASSWORD:?set it to a random string}@postgres/gpubroker
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it to a random string}@redis/0
    GPUBROKER_SECRET_KEY: ${GPUBROKER_SECRET_KEY:?set it to a random string}
    GPUBROKER_ALLOWED_HOSTS: localhost,127.0.0.1,web,${GPUBROKER_ALLOWED_HOSTS:-}
    GPUBROKER_BEHIND_TLS_PROXY: ${GPUBROKER_BEHIND_TLS_PROXY:-false}
    GPUBROKER_FILE_STORE: ${GPUBROKER_FILE_STORE:-/files}
    GPUBROKER_ENCRYPTION_KEYS: ${GPUBROKER_ENCRYPTION_KEYS:-}
  volumes: [files:/files]
  depends_on:
    migrations: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

# /healthz passes only while beat's ticks reach a worker, so it speaks for both.
x-brokering: &brokering
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://web:8000/healthz', timeout=4)"]
  interval: 15s
  start_period: 30s

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, shared_buffers=256MB, -c, random_page_cost=1.1, -c, jit=off]
    restart: unless-stopped
    environment:
      POSTGRES_USER: gpubroker
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a random string}
    volumes: [database:/var/lib/postgresql/data]
    shm_size: 256mb
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gpubroker]
      interval: 5s
      retries: 20

  redis:
    image: redis:8
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it to a random string}"]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it to a random string}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrations:
    <<: *gpubroker
    command: [server, setup, --secrets-dir, /secrets]
    restart: "no"
    volumes: [files:/files, secrets:/secrets]
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: *gpubroker
    command: [server, web, --host, 0.0.0.0]
    ports: ["127.0.0.1:${GPUBROKER_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/livez', timeout=4)"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *gpubroker
    command: [server, worker]
    healthcheck: *brokering

  beat:
    <<: *gpubroker
    command: [server, beat]
    healthcheck: *brokering

volumes:
  database:
  files:
  secrets:
