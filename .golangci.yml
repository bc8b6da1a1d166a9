version: "2"

run:
  build-tags: [interop, image]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point one way: cmd -> telemetry -> proxy, checkpoint -> recovery.
    depguard:
      rules:
        recovery:
          files: ["**/recovery/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        agents:
          files: ["**/internal/agents/*.go"]
          deny:
            - {pkg: agent-sidecar, desc: every layer may import this one}
        proxy:
          files: ["**/proxy/**", "!**/test/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/agents, agent-sidecar/internal/sock]
          deny:
            - {pkg: agent-sidecar/checkpoint, desc: proxy and checkpoint know nothing of each other}
            - {pkg: agent-sidecar/telemetry, desc: report records to an observer}
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
            - {pkg: github.com/getsentry, desc: report records to an observer}
            - {pkg: go.opentelemetry.io, desc: report records to an observer}
        checkpoint:
          files: ["**/checkpoint/**", "!**/test/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/agents]
          deny:
            - {pkg: agent-sidecar/proxy, desc: proxy and checkpoint know nothing of each other}
            - {pkg: agent-sidecar/telemetry, desc: report records to an observer}
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
            - {pkg: github.com/getsentry, desc: report records to an observer}
            - {pkg: go.opentelemetry.io, desc: report records to an observer}
        telemetry:
          files: ["**/telemetry/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/plain]
          deny:
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [agent-sidecar]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
