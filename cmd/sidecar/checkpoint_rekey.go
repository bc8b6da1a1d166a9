package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
)

type rekeyFlags struct {
	add, remove []string
	all         bool
}

type runRecipients struct {
	RunID      string   `json:"run_id"`
	Recipients []string `json:"recipients"`
}

func checkpointRekeyCommand() *cobra.Command {
	var flags rekeyFlags
	cmd := onStore(&cobra.Command{
		Use:   "rekey",
		Short: "Show or change which keys open an encrypted run",
		Long: `Show or change which keys open an encrypted run. It needs one that does.

No data is rewritten, and a running sidecar carries on. So removing a key does not
shut out someone who has used it already: for that, copy the run with --from.`,
		Example: `  sidecar checkpoint rekey --store-key-file old.key --run-id fix-1234 --add age1operator…
  sidecar checkpoint rekey --store-key-file old.key --all --add age1new… --remove age1old…`,
		Args: cobra.NoArgs,
	}, nil, []string{"run_id"}, flags.rekey)
	cmd.Flags().StringArrayVar(&flags.add, "add", nil, "let the owner of this public `key` open the run; repeatable")
	cmd.Flags().StringArrayVar(&flags.remove, "remove", nil, "stop the owner of this public `key` from opening the run; repeatable")
	cmd.Flags().BoolVar(&flags.all, "all", false, "every encrypted run in the store")
	cmd.MarkFlagsMutuallyExclusive("all", "run-id")
	return cmd
}

func (f *rekeyFlags) rekey(ctx context.Context, call *storeCall) (err error) {
	for _, text := range slices.Concat(f.add, f.remove) {
		if err := checkpoint.CheckRecipient(text); err != nil {
			return err
		}
	}
	ids := []string{call.cfg.RunID}
	if f.all {
		if ids, err = call.store.RunIDs(ctx); err != nil {
			return err
		}
	} else if call.run == nil {
		return usageError{errors.New("say which runs, with --run-id or --all")}
	}
	done, failed := []runRecipients{}, []error(nil)
	for _, id := range ids {
		// One run that is for other keys must not hold up the rest.
		if recipients, err := f.rekeyRun(ctx, call.store, id); err != nil {
			failed = append(failed, err)
		} else if recipients != nil {
			done = append(done, runRecipients{id, recipients})
		}
	}
	return cmp.Or(printResult(call, done, func(w io.Writer) {
		for _, run := range done {
			fmt.Fprintf(w, "Run %s opens with:\n", run.RunID)
			for _, recipient := range run.Recipients {
				fmt.Fprintf(w, "  %s\n", plain.Path(recipient))
			}
		}
		if len(done)+len(failed) == 0 {
			fmt.Fprintf(w, "There are no encrypted runs in %s.\n", plain.Path(call.store.String()))
		}
	}), errors.Join(failed...))
}

// rekeyRun returns nil for a run that --all passes over.
func (f *rekeyFlags) rekeyRun(ctx context.Context, store *checkpoint.Store, id string) ([]string, error) {
	run, err := store.Run(id)
	if err != nil {
		return nil, err
	}
	recipients, err := maintain.Rekey(ctx, run, f.add, f.remove)
	if err != nil || recipients != nil || f.all {
		return recipients, err
	}
	if _, err := run.Info(ctx); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w: run %q is not encrypted; --from with a key makes an encrypted copy", checkpoint.ErrKey, id)
}
