# Claude Code beside the sidecar, with checkpoints in a volume. See docs/reference/deploy.md.
#
#   RUN_ID=count TASK='Count to 30 in count.txt' docker compose -f configs/compose.yaml up
name: agent-${RUN_ID:?name the run in lower case}

x-member: &member
  user: "1000:1000" # one UID: the sidecar reads the agent's private files, and restores them
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Owns the loopback interface that the two share. If the sidecar owned it, a
  # restart of the sidecar would leave the agent with no network.
  network:
    <<: *member
    image: busybox:1.37
    command: [sleep, infinity]
    init: true

  sidecar:
    <<: *member
    image: agent-sidecar:dev
    build: ..
    network_mode: service:network
    restart: on-failure
    environment:
      SIDECAR_RUN_ID: ${RUN_ID}
      SIDECAR_STORE: ${SIDECAR_STORE:-/checkpoints}
      SIDECAR_WORKSPACE: /workspace
      SIDECAR_STATE_DIR: /var/lib/sidecar
      SIDECAR_INSTALL_WRAPPER: "true"
      SIDECAR_HOLD: 8m
      SIDECAR_ROUTE_KEY_ANTHROPIC: ${ANTHROPIC_API_KEY:-}
      SIDECAR_SHUTDOWN_TIMEOUT: 60s
      SIDECAR_LOG_FORMAT: text
      # These come from the shell, if it has them.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      SENTRY_DSN:
      OTEL_EXPORTER_OTLP_ENDPOINT:
    healthcheck: # holds the agent back until the workspace is restored
      test: [CMD, sidecar, health, --ready]
      interval: 10s
      timeout: 5s
      start_period: 30m
      start_interval: 1s
    stop_grace_period: 65s
    mem_limit: 512m
    volumes:
      - workspace:/workspace
      - state:/var/lib/sidecar
      - checkpoints:/checkpoints

  agent:
    <<: *member
    image: ${AGENT_IMAGE:-my-agent:dev}
    network_mode: service:network
    depends_on: # Compose also stops the agent first
      sidecar:
        condition: service_healthy
    init: true
    entrypoint:
      - sh
      - -ec
      - |
        mkdir -p "$$HOME" /workspace/project
        cd /workspace/project
        # In a new container the wrapper makes this same command resume the conversation.
        exec /var/lib/sidecar/agent/sidecar wrap -- \
          claude -p "$$TASK" --permission-mode acceptEdits --allowedTools Bash --output-format stream-json --verbose
    environment:
      TASK: ${TASK:?say what the agent is to do}
      HOME: /tmp/home
      ANTHROPIC_BASE_URL: http://127.0.0.1:7461/anthropic
      ANTHROPIC_API_KEY: held-by-sidecar
      DISABLE_AUTOUPDATER: "1"
    stop_grace_period: 25s
    tmpfs: ["/tmp:exec"]
    volumes:
      - workspace:/workspace
      - type: volume
        source: state
        target: /var/lib/sidecar/agent
        volume: {subpath: agent, nocopy: true}

volumes:
  workspace:
  state:
  checkpoints:
