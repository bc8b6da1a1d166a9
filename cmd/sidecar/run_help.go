package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// runFlags are those that people use. The rest are serve's.
const runFlags = `Resume and fork:
  --run-id NAME           name the run; by default it gets a new name
  --restore               carry on the run of that name, if there is one
  --from RUN[@STEP]       start a new run from another's files and conversation

Limits:
  --max-run-cost DOLLARS  stop the run once it has cost this much
  --max-run-steps NUMBER  stop it after this many steps
  --max-run-time TIME     stop it after this long, such as 2h

What is saved:
  --store DIR|URL         where runs are kept, such as s3://bucket
  --exclude PATTERN       leave out these paths, as in .gitignore; repeatable
  --exclude-gitignored    leave out what git ignores
  --no-checkpoints        save nothing, and only recover streams

The agent:
  --agent NAME            which agent it is, if the command's name does not tell
  --upstream URL          send its model calls to this server

'sidecar run --help-all' lists every flag.
`

// withShortHelp makes --help show runFlags, and --help-all every flag.
func withShortHelp(cmd *cobra.Command) *cobra.Command {
	all := cmd.Flags().Bool("help-all", false, "list every flag")
	fullHelp, checkArgs := cmd.HelpFunc(), cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return pflag.ErrHelp
		}
		return checkArgs(cmd, args)
	}
	cmd.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if *all {
			fullHelp(cmd, args)
			return
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s\n\nUsage:\n  %s\n\nExamples:\n%s\n\n%s", cmd.Long, cmd.UseLine(), cmd.Example, runFlags)
	})
	return cmd
}
