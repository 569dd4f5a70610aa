# Two replicas sharing one PostgreSQL, on ports 8080 and 8081.
#
#   scripts/refetch init
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" >> .env    # hex, since it becomes part of a URL
#   docker compose up --build
#
# With the README's [proxies.customers] table in refetch.toml and its token in .env, this also starts a caching proxy
# on port 8082. For a proxy of another name, change the name and the token's variable under `proxy` below.
#
#   docker compose --profile proxy up --build

x-replica: &replica
  build: .
  restart: unless-stopped
  # The relay takes up to 10 s to finish its work, which is all that the default allows.
  stop_grace_period: 15s
  depends_on:
    postgres:
      condition: service_healthy
  # Carries the secrets that refetch.toml names.
  env_file:
    - path: .env
      required: false
  environment:
    REFETCH_API_KEY: ${REFETCH_API_KEY:?set it in the environment or in .env}
    REFETCH_ENCRYPTION_KEY: ${REFETCH_ENCRYPTION_KEY:?set it in the environment or in .env}
    REFETCH_DATABASE_URL: postgresql://refetch:${POSTGRES_PASSWORD:?set it in the environment or in .env}@postgres/refetch
    REFETCH_ALLOW_NETWORKS: ${REFETCH_ALLOW_NETWORKS:-}
  networks:
    default:
      aliases: [relay]
  volumes: &config
    - type: bind
      source: ./refetch.toml
      target: /etc/refetch/refetch.toml
      read_only: true
      bind:
        create_host_path: false

services:
  relay-1:
    <<: *replica
    ports: ["127.0.0.1:8080:8080"]

  relay-2:
    <<: *replica
    ports: ["127.0.0.1:8081:8080"]

  proxy:
    profiles: [proxy]
    build: .
    restart: unless-stopped
    command: ["proxy", "customers", "--config", "/etc/refetch/refetch.toml", "--host", "0.0.0.0"]
    depends_on: [relay-1, relay-2]
    # It gets its own token, and none of the relay's secrets. Either replica serves its stream.
    environment:
      CUSTOMERS_PROXY_TOKEN: ${CUSTOMERS_PROXY_TOKEN:-}
      REFETCH_URL: http://relay:8080
    volumes: *config
    # Other services in this file reach it at http://proxy:8081.
    ports: ["127.0.0.1:8082:8081"]
    # The image's own check asks for the relay's route.
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client as h; c = h.HTTPConnection('127.0.0.1', 8081); c.request('GET', '/_refetch/healthz');
          raise SystemExit(c.getresponse().status != 200)

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: refetch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in the environment or in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that runs during the first set-up answers on the socket alone.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=refetch"]
      interval: 2s
      retries: 30

volumes:
  postgres:
