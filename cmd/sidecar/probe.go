package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/probe"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/server"
	"agent-sidecar/proxy"
)

// providers are the hosts whose protocol is known, and the only ones that get a key unasked.
var providers = map[string]struct {
	protocol proxy.Protocol
	keyEnv   string
}{
	"api.anthropic.com":                 {proxy.ProtocolAnthropic, "ANTHROPIC_API_KEY"},
	"api.openai.com":                    {proxy.ProtocolResponses, "OPENAI_API_KEY"},
	"generativelanguage.googleapis.com": {proxy.ProtocolGemini, "GEMINI_API_KEY"},
}

type probeFlags struct {
	probe.Options
	protocol, keyEnv string
	tasks            []string
	joins, json      bool
}

func probeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe [ROUTE] --model NAME",
		Short: "Measure how well your model's answers recover from a cut, and what it costs",
		Long: `Ask a real model for short answers, break each stream at a random byte, and
report how the sidecar recovered it. ROUTE is anthropic, openai, gemini, or a
route of the configuration file; --upstream names any other server.

The provider bills these requests: about 1,000 tokens for each cut, and more for
a model that reasons. Ctrl-C stops early and still reports. No tool is ever run.
The exit code is 1 if a damaged answer passed as whole.`,
		Example: `  sidecar probe anthropic --model claude-haiku-4-5
  sidecar probe --upstream https://openrouter.ai/api --key-env OPENROUTER_API_KEY --model qwen/qwen3-coder
  sidecar probe --upstream http://127.0.0.1:8080 --upstream-prefill llamacpp --model local --joins`,
		Args: cobra.MaximumNArgs(1),
	}
	var f probeFlags
	flags := cmd.Flags()
	flags.StringVar(&f.Model, "model", "", "`name` of the model")
	flags.StringVar(&f.protocol, "protocol", "", "`protocol` to speak: anthropic, chat, responses or gemini; by default the provider's own, or chat")
	flags.StringVar(&f.keyEnv, "key-env", "", "`variable` that holds the API key; by default the usual one of Anthropic, OpenAI or Gemini")
	flags.IntVar(&f.Cuts, "cuts", 30, "`number` of answers to cut")
	flags.StringSliceVar(&f.tasks, "tasks", []string{"prose", "code", "tool"}, "`kinds` of answer to cut")
	flags.IntVar(&f.MaxTokens, "max-tokens", 2048, "output `limit` of each request")
	flags.StringVar(&f.Extra, "extra", "", "JSON `object` to add to each request, such as '{\"temperature\": 0.2}'")
	flags.Uint64Var(&f.Seed, "seed", 1, "`number` that chooses where the cuts fall")
	flags.BoolVar(&f.joins, "joins", false, "show the words around each cut")
	flags.BoolVar(&f.json, "json", false, "print the report, with every answer, as JSON")
	return withSettings(cmd, func(cfg *config.Config, args []string) (err error) {
		if f.Proxy, err = server.Check(cfg, os.Environ()); err != nil {
			return err
		}
		if err := errors.Join(f.chooseRoute(args), f.check()); err != nil {
			return usageError{err}
		}
		f.Prices = new(price.List)
		return f.run(cmd)
	}, "upstream", "upstream_key_file", "upstream_ca_file", "upstream_prefill", "max_recovery_attempts")
}

// chooseRoute sets the route, and the protocol and key that go with it.
func (f *probeFlags) chooseRoute(args []string) error {
	var names []string
	for _, route := range f.Proxy.Routes {
		if names = append(names, route.Name); slices.Contains(args, route.Name) || len(args) == 0 && len(f.Proxy.Routes) == 1 {
			f.Route = route
		}
	}
	upstream, err := url.Parse(f.Route.Upstream.URL)
	if err != nil || f.Route.Name == "" {
		return fmt.Errorf("give --upstream, or name one of these routes: %s", strings.Join(names, ", "))
	}
	provider := providers[upstream.Host]
	f.Protocol = cmp.Or(proxy.Protocol(f.protocol), f.Route.Protocol, provider.protocol, proxy.ProtocolChat)
	if !probe.Speaks(f.Protocol) {
		return fmt.Errorf("--protocol: %q cannot be probed; want anthropic, chat, responses or gemini", f.Protocol)
	}
	if f.Route.Upstream.Key != "" || f.Route.Upstream.KeyFile != "" {
		if f.keyEnv != "" {
			return errors.New("--key-env: the route has a key already")
		}
		return nil
	}
	switch f.Key = strings.TrimSpace(os.Getenv(cmp.Or(f.keyEnv, provider.keyEnv))); {
	case f.Key == "" && f.keyEnv != "": // not quoted, in case it is the key itself
		return errors.New("--key-env: the variable that it names is empty or not set")
	case f.Key == "" && provider.keyEnv != "":
		return fmt.Errorf("%s is not set; set it, or name another variable with --key-env", provider.keyEnv)
	}
	return nil
}

func (f *probeFlags) check() error {
	for _, name := range f.tasks {
		task := probe.Task(strings.TrimSpace(name))
		if !task.Valid() {
			return fmt.Errorf("--tasks: %q is none of prose, code and tool", name)
		}
		if !slices.Contains(f.Tasks, task) {
			f.Tasks = append(f.Tasks, task)
		}
	}
	switch {
	case f.Model == "":
		return errors.New("--model is not set")
	case len(f.Tasks) == 0:
		return errors.New("--tasks: want at least one of prose, code and tool")
	case f.Cuts < 1:
		return errors.New("--cuts: must be at least 1")
	case f.MaxTokens < 1:
		return errors.New("--max-tokens: must be at least 1")
	case f.Extra != "" && (!json.Valid([]byte(f.Extra)) || strings.TrimSpace(f.Extra)[0] != '{'):
		return errors.New(`--extra: want a JSON object, such as '{"temperature": 0.2}'`)
	}
	return nil
}

func (f *probeFlags) run(cmd *cobra.Command) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	done := 0
	f.Progress = func(t probe.Trial) {
		done++
		fmt.Fprintf(cmd.ErrOrStderr(), "cut %d of %d: %s, %s\n", done, f.Cuts, t.Task, t.Outcome)
	}
	report, err := probe.Run(ctx, f.Options)
	if ctx.Err() != nil {
		err = fmt.Errorf("stopped after %d of %d cuts", done, f.Cuts)
	}
	if done == 0 {
		return err
	}
	if n := report.Damaged(); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d damaged answers passed as whole; --hold avoids joins altogether", n))
	}
	if f.json {
		return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(report))
	}
	_, unwritten := fmt.Fprint(cmd.OutOrStdout(), report.Text(f.joins))
	return errors.Join(err, unwritten)
}
