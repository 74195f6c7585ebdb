# Run ./make-env once, then: docker compose up --build --scale worker=4
name: orchestrator

x-settings: &settings
  KUBECONFIG: /run/kubeconfig
  ORCHESTRATOR_BIND: 0.0.0.0
  ORCHESTRATOR_CONTROLLERS: ${CONTROLLERS:-disruption}
  ORCHESTRATOR_INSTALLATION: ${INSTALLATION:?run ./make-env first}
  ORCHESTRATOR_REDIS_URL: redis://redis:6379/0
  ORCHESTRATOR_REDIS_PASSWORD: ${REDIS_PASSWORD:?run ./make-env first}
  ORCHESTRATOR_STARTUP_SECONDS: "120"

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s

x-role: &role
  <<: *confined
  image: orchestrator
  pull_policy: never
  # The kubeconfig's owner, since nobody else can read it.
  user: ${RUN_AS:-65532:65532}
  tmpfs: [/tmp]
  environment: *settings
  volumes:
    - {type: bind, source: "${KUBECONFIG_FILE:?run ./make-env first}", target: /run/kubeconfig, read_only: true}
  depends_on:
    install: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  redis:
    <<: *confined
    image: redis:8.8
    user: redis
    working_dir: /data
    volumes: ["redis:/data"]
    environment:
      REDIS_BIND: "* -::*"
      REDIS_PORT: "6379"
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run ./make-env first}
    # As a digest on standard input, the password is in no process's arguments and needs no quoting.
    entrypoint:
      - sh
      - -c
      - |
        exec redis-server - <<EOF
        bind $$REDIS_BIND
        port $$REDIS_PORT
        user default on #$$(printf %s "$$REDISCLI_AUTH" | sha256sum | cut -c1-64) ~* &* +@all
        appendonly yes
        save ""
        maxmemory-policy noeviction
        EOF
    healthcheck:
      test: [CMD-SHELL, 'redis-cli -p "$$REDIS_PORT" ping | grep -q PONG']
      interval: 2s
      retries: 30

  install:
    <<: *role
    build: {context: .., dockerfile: compose/Dockerfile}
    command: [install]
    restart: "no"
    depends_on: {}

  watcher:
    <<: *role
    command: [watcher]

  worker:
    <<: *role
    command: [worker]
    deploy: {replicas: 2}

  server:
    <<: *role
    command: [serve]
    environment:
      <<: *settings
      ORCHESTRATOR_API_TOKEN: ${API_TOKEN:?run ./make-env first}
      ORCHESTRATOR_FLOWER_URL: http://127.0.0.1:5555
    ports: ["127.0.0.1:8080:8080"]

  flower:
    <<: *role
    command: [flower]
    volumes: []
    environment:
      <<: *settings
      FLOWER_BASIC_AUTH: ${FLOWER_LOGIN:?run ./make-env first}
    ports: ["127.0.0.1:5555:5555"]

  # Runs if CONTROLLERS in .env has `spread`.
  webhook:
    <<: *role
    profiles: [spread]
    command: [webhook]
    environment:
      <<: *settings
      ORCHESTRATOR_WEBHOOK_URL: ${WEBHOOK_URL:-https://127.0.0.1:9443}
    ports: ["${WEBHOOK_ADDRESS:-127.0.0.1}:9443:9443"]

volumes:
  redis:
