package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"agent-sidecar/internal/testkit/manual"
)

func TestManualListsEveryCommand(t *testing.T) {
	_, codes, _ := strings.Cut(rootHelp, "Exit codes:\n")
	page := "## Exit codes\n\n```\n" + codes + "\n```\n"
	settings := serveCommand().Flags()
	var describe func(*cobra.Command)
	describe = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if describe(cmd); !cmd.HasSubCommands() {
				page += describeCommand(cmd, settings)
			}
		}
	}
	describe(rootCommand())
	manual.Read(t, "docs/reference/commands.md").WantGenerated(t, page)
}

// describeCommand leaves out the flags that the page's head or the page on configuration explains.
func describeCommand(cmd *cobra.Command, settings *pflag.FlagSet) string {
	name := strings.TrimPrefix(cmd.CommandPath(), "sidecar ")
	text := fmt.Sprintf("\n## %s\n\n", name)
	if _, arguments, ok := strings.Cut(cmd.Use, " "); ok {
		text += fmt.Sprintf("`%s %s`: ", cmd.CommandPath(), strings.TrimPrefix(arguments, "[flags] "))
	}
	text += cmd.Short + ".\n"
	var list string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if settings.Lookup(flag.Name) != nil || flag.Name == "json" {
			return
		}
		argument, help := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			help += " (default " + flag.DefValue + ")"
		}
		names := []string{strings.TrimSpace("--" + flag.Name + " " + strings.ToUpper(argument))}
		if flag.Shorthand != "" {
			names = append(names, "-"+flag.Shorthand)
		}
		list += fmt.Sprintf("- %s: %s\n", manual.Code(names...), help)
	})
	if list != "" {
		text += "\n" + list
	}
	return text
}

// mention matches a command of ours in a span of code, or at the start of a line or after "--", up to where the shell or the agent takes over.
var mention = regexp.MustCompile("(?m)(?:^(?:\\$ | *)|`|-- |/cmd/|/agent/)sidecar ([a-z].*?)(?: -- | +[#|>;]|`|$)|`(checkpoint [a-z].*?)`")

func TestEveryCommandInTheManualAndTheHelpExists(t *testing.T) {
	check := func(where, text string) {
		for _, match := range mention.FindAllStringSubmatch(text, -1) {
			if match[2] == "checkpoint committed" || match[2] == "checkpoint failed" {
				continue // lines of the log
			}
			words := strings.Fields(match[1] + match[2])
			cmd, rest, err := rootCommand().Find(words)
			if err != nil || cmd.HasSubCommands() && len(rest) > 0 && rest[0] != "…" {
				t.Errorf("%s: there is no command %q", where, words)
				continue
			}
			for _, word := range rest {
				if name, ok := strings.CutPrefix(strings.Split(word, "=")[0], "--"); ok && name != "" && name != "help" && cmd.Flags().Lookup(name) == nil {
					t.Errorf("%s: %s has no flag --%s", where, cmd.CommandPath(), name)
				}
			}
		}
	}
	for _, page := range manual.All(t) {
		if !strings.HasSuffix(page.Name, "/telemetry.md") { // its messages read like commands
			check(page.Name, page.Text)
		}
	}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		check("the help of "+cmd.CommandPath(), cmd.Example)
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk(rootCommand())
}
