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
    # Imports point down the table in docs/reference/architecture.md. Each rule lists what a layer may import of ours.
    depguard:
      rules:
        product:
          files: ["!$test", "!**/test/**", "!**/internal/testkit/**"]
          deny:
            - {pkg: agent-sidecar/cmd, desc: nothing imports the command}
            - {pkg: agent-sidecar/test, desc: the product does not depend on its tests}
            - {pkg: html/template, desc: templates keep the linker from removing unused methods}
            - {pkg: text/template, desc: templates keep the linker from removing unused methods}
        wiring:
          files: ["**/internal/**", "!$test", "!**/test/**", "!**/internal/testkit/**", "!**/internal/demo/**"]
          deny:
            - {pkg: agent-sidecar/internal/testkit, desc: only tests and the demo use the fakes}
            - {pkg: agent-sidecar/internal/supervise, desc: only the command starts an agent}
        below-server:
          files: ["**/internal/**", "!$test", "!**/test/**", "!**/internal/testkit/**", "!**/internal/demo/**", "!**/internal/supervise/**"]
          deny:
            - {pkg: agent-sidecar/internal/server, desc: only the command and the supervisor start the server}
        run:
          files: ["**/internal/run/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/run/, agent-sidecar/internal/agents, agent-sidecar/internal/plain, agent-sidecar/internal/secret]
          deny:
            - {pkg: agent-sidecar/internal, desc: a run knows nothing of its readers or of the wiring}
        telemetry:
          files: ["**/telemetry/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/plain, agent-sidecar/internal/secret]
          deny:
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
        proxy:
          files: ["**/proxy/**", "!**/test/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/agents, agent-sidecar/internal/plain, agent-sidecar/internal/sock]
          deny:
            - {pkg: agent-sidecar/checkpoint, desc: proxy and checkpoint know nothing of each other}
            - {pkg: agent-sidecar/telemetry, desc: report records to an observer}
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
            - {pkg: github.com/getsentry, desc: report records to an observer}
            - {pkg: go.opentelemetry.io, desc: report records to an observer}
        checkpoint:
          files: ["**/checkpoint/**", "!**/test/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/agents, agent-sidecar/internal/plain, agent-sidecar/internal/secret]
          deny:
            - {pkg: agent-sidecar/proxy, desc: proxy and checkpoint know nothing of each other}
            - {pkg: agent-sidecar/telemetry, desc: report records to an observer}
            - {pkg: agent-sidecar/internal, desc: public packages do not depend on the program}
            - {pkg: github.com/getsentry, desc: report records to an observer}
            - {pkg: go.opentelemetry.io, desc: report records to an observer}
        checkpoint-order:
          files: ["**/checkpoint/*.go", "**/checkpoint/internal/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: agent-sidecar/checkpoint/maintain, desc: saving and restoring lie below upkeep}
            - {pkg: agent-sidecar/checkpoint/coordinator, desc: saving and restoring do not know when they are wanted}
        maintain:
          files: ["**/checkpoint/maintain/**", "!$test"]
          deny:
            - {pkg: agent-sidecar/checkpoint/coordinator, desc: upkeep does not know when it is wanted}
        coordinator:
          files: ["**/checkpoint/coordinator/**", "!$test"]
          deny:
            - {pkg: agent-sidecar/checkpoint/internal, desc: the coordinator knows nothing of the format}
            - {pkg: agent-sidecar/checkpoint/store, desc: the coordinator reaches the store only through a run}
        store:
          files: ["**/checkpoint/store/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/recovery]
          deny:
            - {pkg: agent-sidecar, desc: a store knows nothing of what it holds}
        agents:
          files: ["**/internal/agents/**", "!$test"]
          list-mode: lax
          allow: [agent-sidecar/internal/secret]
          deny:
            - {pkg: agent-sidecar, desc: every layer may import this one}
        ground-floor:
          files: ["**/internal/secret/**", "**/internal/plain/**", "**/internal/sock/**", "!$test"]
          deny:
            - {pkg: agent-sidecar, desc: every layer may import this one}
        recovery:
          files: ["**/recovery/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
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
