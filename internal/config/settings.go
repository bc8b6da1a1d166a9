package config

import (
	"slices"

	"agent-sidecar/proxy"
)

// setting is one key. At the top of the file it is also a flag and a variable.
type setting struct {
	key   string
	value value
	// help names the flag's argument in backquotes.
	help string
}

// settings lists the top-level keys, bound to c's fields, in the order of --help.
func (c *Config) settings() []setting {
	p, up := &c.Proxy, &c.Upstream
	return []setting{
		{"listen", address(&c.Listen), "`address` that the agent sends its requests to; keep it on loopback"},
		{"admin_listen", address(&c.AdminListen), "`address` of /healthz, /readyz, /metrics and /status"},
		{"upstream", text(&up.URL), "send every path to this https://, http:// or h2c:// `URL`, in place of the routes"},
		{"upstream_key_file", path(&up.KeyFile), "`file` with the API key to send to --upstream, in place of the agent's"},
		{"upstream_ca_file", path(&up.CAFile), "PEM `file` with more certificates to trust for --upstream"},
		{"upstream_protocol", protocol(&up.Protocol), "`protocol` of every POST to --upstream, if its path does not tell"},
		{"upstream_prefill", prefill(&up.Prefill), "prefill `profile` of --upstream: auto, never, always, vllm, llamacpp, deepseek or mistral"},
		{"upstream_trust_done", boolean(&up.TrustDone), "take [DONE] from --upstream as an ending, even with no finish reason or usage"},
		{"upstream_aws_sign", boolean(&up.AWSSign), "sign model calls to --upstream for Amazon Bedrock, with the sidecar's own AWS credentials"},
		{"upstream_aws_region", text(&up.AWSRegion), "`region` to sign for, if the host of --upstream does not tell; by default AWS_REGION"},
		{"key_scope", keyScope(&c.KeyScope), "`requests` that may use a key that the sidecar holds: model for model calls alone, or any"},
		{"shutdown_route", boolean(&c.ShutdownRoute), "let the agent stop the sidecar with POST /_sidecar/shutdown"},

		{"max_recovery_attempts", count(&p.MaxRecoveryAttempts), "`number` of retries and resumes, together, that a request gets"},
		{"recovery_timeout", duration(&p.RecoveryTimeout), "longest `time` to wait before one recovery"},
		{"stall_timeout", duration(&p.StallTimeout), "`time` without a byte after which a stream counts as cut"},
		{"response_timeout", duration(&p.ResponseTimeout), "`time` allowed for headers, for a non-streaming answer, and for heartbeats without content; 0s means the client's own time-out, or else an hour"},
		{"hold", duration(&p.Hold), "hold text back for this `time`, so that a cut within it is an identical retry"},
		{"live_reasoning", boolean(&p.LiveReasoning), "show reasoning as it comes; a cut inside it then fails as it does directly"},
		{"keep_alive", duration(&p.KeepAlive), "`time` that the agent may hear nothing before it is sent a keep-alive"},
		{"max_request_bytes", size(&p.MaxRequestBytes), "`size` limit of a request"},
		{"max_event_bytes", size(&p.MaxEventBytes), "`size` limit of one event in a stream"},
		{"max_hold_bytes", size(&p.MaxHoldBytes), "`size` limit of what one request holds back"},
		{"max_buffered_bytes", size(&p.MaxBufferedBytes), "`size` limit of all requests in memory; by default at most 40% of the container's memory"},
		{"drill_share", share(&p.DrillShare), "cut this `share` of real streams on purpose, from 0 to 1"},

		{"workspace", path(&c.Workspace), "`directory` that the agent works in"},
		{"store", path(&c.Store), "where checkpoints are kept: a directory, or a file://, s3://, gs:// or azblob:// `URL`"},
		{"run_id", text(&c.RunID), "`name` of the run's history; it must outlive the pod, and differ between replicas"},
		{"state_dir", path(&c.StateDir), "`directory` for the sidecar's own state; it must last exactly as long as the workspace"},
		{"store_key_file", path(&c.StoreKeyFile), "encrypt runs with the age identity in this `file`, as 'sidecar keygen' makes it"},
		{"store_recipients", &list{to: &c.StoreRecipients}, "also let the owner of this age public `key` open new runs; repeatable"},
		{"checkpoint_interval", duration(&c.CheckpointInterval), "`time` between timed checkpoints; 0s turns them off"},
		{"step_checkpoints", boolean(&c.StepCheckpoints), "save at each model request, and when a turn ends"},
		{"change_hints", boolean(&c.ChangeHints), "let a step look only at the files that the kernel's change events have named"},
		{"transcript_delay", duration(&c.TranscriptDelay), "longest `time` that a step's checkpoint waits for the agent's transcript to hold its results; set it for a transcript that is not declared"},
		{"filled_workspace", choice(&c.FilledWorkspace, refuse, FilledMoveAside), "`action` when a run with a history starts on a workspace that holds files: refuse or move-aside"},
		{"damaged_checkpoint", choice(&c.DamagedCheckpoint, refuse, DamagedUseOlder), "`action` when the checkpoint to start from is damaged: refuse, or use-older and lose what came after"},
		{"from", text(&c.From), "start a run that has no history from another's state in the same store, given as `RUN[@STEP]`"},
		{"include", &list{to: &c.Include}, "save paths that match this gitignore-style `pattern` even if they are excluded; repeatable"},
		{"exclude", &list{to: &c.Exclude}, "leave out paths that match this gitignore-style `pattern`; repeatable"},
		{"exclude_gitignored", boolean(&c.ExcludeGitignored), "leave out what git ignores, though never tracked files"},
		{"extra_roots", &list{to: &c.ExtraRoots, paths: true}, "`directory` outside the workspace under which the agent may declare paths; repeatable"},
		{"declarations_file", path(&c.DeclarationsFile), "JSONL `file` in which the agent names more to save; by default in the state directory"},
		{"install_wrapper", boolean(&c.InstallWrapper), "copy this program to agent/sidecar in the state directory, for the agent's container to run 'sidecar wrap'"},
		{"declare_credentials", boolean(&c.DeclareCredentials), "let the agent have a known credential file saved, by declaring it"},
		{"prepare_command", &command{to: &c.PrepareCommand}, "`command` to run in the workspace, without a shell, before each checkpoint but those of steps"},
		{"max_checkpoint_bytes", size(&c.MaxCheckpointBytes), "refuse to save a workspace over this `size`"},
		{"max_spool_bytes", size(&c.MaxSpoolBytes), "`size` limit of what waits in the state directory to be uploaded"},
		{"keep_last", count(&c.KeepLast), "keep this `number` of the newest generations"},
		{"keep_hourly", count(&c.KeepHourly), "also keep one generation an hour, for this `number` of hours"},

		{"label", labelList{&c.Run.Labels}, "label the run with `KEY=VALUE` in the journal, logs, Sentry and spans; repeatable"},
		{"max_run_steps", count(&c.Run.MaxSteps), "refuse model calls once the run has made this `number` of tool steps, in all its pods"},
		{"max_run_tokens", tokens(&c.Run.MaxTokens), "refuse model calls once the run has used this `number` of tokens, such as 5M; cached ones count in full"},
		{"max_run_cost", dollars(&c.Run.MaxCost), "refuse model calls once the run has cost this `sum` in US dollars"},
		{"max_run_time", duration(&c.Run.MaxTime), "stop the run once it has lasted this `time`, in all its pods"},
		{"max_wait", duration(&c.Run.MaxWait), "longest `time` of an outage that run and wrap wait out, to resume a headless agent; 0 for none"},
		{"max_restarts", count(&c.Run.MaxRestarts), "`number` of resumes in a row, with no step finished between them, after a crash, a hang or an early exit"},
		{"max_idle", duration(&c.Run.MaxIdle), "`time` with no model call, tool or output after which a headless agent is ended; 0 for never"},
		{"on_loop", choice(&c.Run.OnLoop, loopWarn, LoopStop), "`action` when the agent repeats itself to no effect: warn or stop"},
		{"prices", priceList{&c.Run.Prices}, "`price` of a model in dollars for a million tokens, as 'MODEL input=3 output=15 cache_read=0.3 cache_write=3.75'; repeatable"},
		{"journal_arguments", autoSwitch(&c.Run.JournalArguments), "keep the first 2 KiB of each tool call's arguments in the store; by default only where that exposes nothing new"},
		{"journal_conversation", autoSwitch(&c.Run.JournalConversation), "keep prompts, answers and tools' results in the store, for the report and $SIDECAR_CONVERSATION; by default wherever the arguments are kept"},
		{"trace_url", traceURL(&c.Run.TraceURL), "`URL` of a trace, with {trace_id} in it, for the links in an HTML report and in Sentry"},

		{"shutdown_timeout", duration(&c.ShutdownTimeout), "`time` from the signal to the exit, the final checkpoint included"},
		{"shutdown_delay", duration(&c.ShutdownDelay), "keep serving for this `time` after SIGTERM, for an agent that is signalled at the same moment"},
		{"log_format", choice(&c.LogFormat, "json", "text"), "`format` of the log: json or text"},
		{"log_level", level(&c.LogLevel), "lowest `level` to log: debug, info, warn or error"},
		{"log_file", path(&c.LogFile), "append the log to this `file`, in place of standard error"},
		{"log_upstream_errors", boolean(&p.LogUpstreamErrors), "put all of an upstream's error message in logs, Sentry and spans; it may quote prompts and answers"},
		{"trace_content", autoSwitch(&c.TraceContent), "put new messages, tools' arguments and results on spans, masked and shortened; by default as OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT says, or else not"},
		{"sentry_traces", boolean(&c.SentryTraces), "send traces to the project of SENTRY_DSN too"},
		{"sentry_monitor", monitorSlug(&c.SentryMonitor), "check in to the cron monitor with this `slug`, in the project of SENTRY_DSN, as the run starts and ends"},
		{"await_scrape", autoSwitch(&c.AwaitScrape), "before exiting, wait within --shutdown-timeout for a last scrape of /metrics; by default where one is expected"},
	}
}

func (u *Upstream) settings() []setting {
	return []setting{
		{key: "url", value: text(&u.URL)},
		{key: "key_env", value: variableName(&u.KeyEnv)},
		{key: "key_file", value: path(&u.KeyFile)},
		{key: "key_header", value: text(&u.KeyHeader)},
		{key: "ca_file", value: path(&u.CAFile)},
		{key: "aws_sign", value: boolean(&u.AWSSign)},
		{key: "aws_region", value: text(&u.AWSRegion)},
		{key: "aws_profile", value: text(&u.AWSProfile)},
	}
}

func (u *Upstream) fallbackSettings() []setting {
	return append(u.settings(), setting{key: "forward_credentials", value: boolean(&u.ForwardCredentials)})
}

func (r *Route) settings() []setting {
	return append(r.Upstream.settings(),
		setting{key: "name", value: text(&r.Name)},
		setting{key: "prefix", value: text(&r.Prefix)},
		setting{key: "protocol", value: protocol(&r.Protocol)},
		setting{key: "prefill", value: prefill(&r.Prefill)},
		setting{key: "key_scope", value: keyScope(&r.KeyScope)},
		setting{key: "continuation", value: negated(&r.NoContinuation)},
		setting{key: "repeat_server_tools", value: boolean(&r.RepeatServerTools)},
		setting{key: "trust_done", value: boolean(&r.TrustDone)},
	)
}

func keyScope(to *string) value { return choice(to, keyForAny, keyForModels) }

func protocol(to *proxy.Protocol) value { return autoOr(to, proxy.Protocols()...) }

func prefill(to *proxy.Prefill) value {
	return autoOr(to, proxy.PrefillNever, proxy.PrefillAlways, proxy.PrefillVLLM,
		proxy.PrefillLlamaCpp, proxy.PrefillDeepSeek, proxy.PrefillMistral)
}

func find(settings []setting, key string) (setting, bool) {
	i := slices.IndexFunc(settings, func(s setting) bool { return s.key == key })
	if i < 0 {
		return setting{}, false
	}
	return settings[i], true
}

func keys(settings []setting) []string {
	names := make([]string, len(settings))
	for i, s := range settings {
		names[i] = s.key
	}
	return names
}
