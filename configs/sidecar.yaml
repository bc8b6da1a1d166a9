# Settings for `sidecar serve --config configs/sidecar.yaml`.
# Check a copy with `sidecar config check FILE`; docs/reference/configuration.md has the details.
#
# Every key is optional. Those that are set here have their default values, and
# those that are commented out show an example. Each top-level key but routes is
# also a flag and a variable: --run-id beats SIDECAR_RUN_ID, which beats run_id.

# The agent's port. Whoever reaches it can use the routes' keys.
listen: 127.0.0.1:7461
# Read-only, for probes and Prometheus.
admin_listen: ":7462"

# The agent's base URL is http://127.0.0.1:7461/NAME. These replace the default routes.
routes:
  - name: anthropic
    url: https://api.anthropic.com
    # key_env: ANTHROPIC_API_KEY     # the sidecar adds the key, so the agent never holds it
    # key_scope: any                 # as below, for this route alone
    # fallbacks:                     # recoveries move on to these, on the same budget
    #   - url: https://gateway.example.com/anthropic
    #     key_file: /run/secrets/gateway-key
  - name: openai
    url: https://api.openai.com
    # continuation: false            # never pay for a second generation after text was delivered
  - name: gemini
    url: https://generativelanguage.googleapis.com
  - name: warp
    url: https://app.warp.dev
  # - name: local
  #   url: http://127.0.0.1:8000
  #   prefill: vllm

# Or send every path to one server.
# upstream: https://llm.example.com
# upstream_key_file: /run/secrets/llm-key
# upstream_ca_file: /etc/ssl/private-ca.pem
# upstream_protocol: chat
# upstream_prefill: vllm
# upstream_trust_done: true
# upstream_aws_sign: true
# upstream_aws_region: us-east-1

# Limits on the agent. With key_scope: any, a key that the sidecar holds goes on every request.
key_scope: model
shutdown_route: false
declare_credentials: false

# Recovery. Retries and resumes share the attempts.
max_recovery_attempts: 3
recovery_timeout: 2m
stall_timeout: 5m
# 0s is the time-out that the client states, or else an hour.
response_timeout: 0s
keep_alive: 30s
# For an agent that nobody watches, a long hold makes every cut an identical retry.
hold: 0s
# For a person who watches. A cut inside reasoning then fails as it does directly.
live_reasoning: false
# Cut this share of real streams on purpose, to try recovery and its alerts.
drill_share: 0

# Left unset, these shrink to fit the container's memory limit.
# max_request_bytes: 64MiB
# max_event_bytes: 32MiB
# max_hold_bytes: 64MiB
# max_buffered_bytes: 512MiB

# Checkpoints need all four of these.
# workspace: /workspace
# store: s3://my-bucket?region=us-east-1
# run_id: job-42                     # outlives the pod, and differs between replicas
# state_dir: /var/lib/sidecar        # outside the workspace, and lasts exactly as long

# Encrypt what is stored. 'sidecar keygen' makes the key.
# store_key_file: /run/secrets/store.key
# store_recipients: [age1...]        # an operator who can open the runs too

step_checkpoints: true
change_hints: true
# transcript_delay: 250ms            # set it if the agent keeps a transcript that it does not declare
checkpoint_interval: 5m
# What to do if the run has a history and the workspace came with files: refuse or move-aside.
filled_workspace: refuse
# What to do if the checkpoint to start from is damaged: refuse or use-older.
damaged_checkpoint: refuse
# from: job-41@7                     # where a run with no history starts
exclude_gitignored: false
# exclude: [node_modules/, "*.log"]
# include: [results.log]
# extra_roots: [/data]
# declarations_file: /shared/declarations.jsonl
install_wrapper: false
# prepare_command: [/opt/dump-database, --quick]
max_checkpoint_bytes: 20GiB
max_spool_bytes: 512MiB
keep_last: 20
keep_hourly: 24

# Limits of the whole run, across its pods. 0 is none.
max_run_steps: 0
max_run_tokens: 0
max_run_cost: 0
max_run_time: 0s
# What run and wrap do for a headless agent. 0 turns each off.
max_wait: 1h
max_restarts: 3
max_idle: 15m
# What to do when the agent repeats itself to no effect: warn or stop.
on_loop: warn
# label: {team: payments}
journal_arguments: auto
journal_conversation: auto
# In US dollars for a million tokens. These beat the built-in table.
# prices:
  # my-model: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}
# trace_url: https://jaeger.example.com/trace/{trace_id}

# Keep this below the pod's grace period.
shutdown_timeout: 25s
# A plain container is signalled with its agent, and should serve it for a while: try 15s.
shutdown_delay: 0s

log_format: json
log_level: info
# An upstream's whole error message may quote prompts and answers.
log_upstream_errors: false
# log_file: /var/log/sidecar.log
# Spans then hold prompts, answers, arguments and results.
trace_content: auto
sentry_traces: false
# sentry_monitor: nightly-agent
await_scrape: auto
