package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/launch"
)

const checkpointHelp = `Save a workspace to a directory or a bucket, restore it, and look after what is
stored. These commands read the same variables and file as serve, and are safe
beside a live sidecar. Without --store they use the store of 'sidecar run'.

Exit codes:
  0  success
  1  failure
  2  bad flag, argument or configuration
` + checkpointExitCodes

const checkpointExitCodes = `  5  no such run, generation or path
  6  the store is damaged
  7  the target of a restore holds files
  8  the workspace is over the size cap
  9  saved, but some paths could not be read
 10  the store key is missing or wrong`

var errPartial = errors.New("the checkpoint is partial")

func checkpointCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "checkpoint", Short: "Save, restore and inspect workspaces", Long: checkpointHelp}
	cmd.AddCommand(
		checkpointCreateCommand(),
		checkpointRestoreCommand(),
		withDefaults(checkpointListCommand()),
		withDefaults(checkpointDiffCommand()),
		withDefaults(checkpointVerifyCommand()),
		withDefaults(checkpointExportCommand()),
		checkpointPruneCommand(),
		checkpointRekeyCommand(),
		checkpointRunsCommand(),
		checkpointDeleteCommand(),
	)
	return cmd
}

// A storeCall is one run of a checkpoint command.
type storeCall struct {
	cfg   config.Config
	args  []string
	store *checkpoint.Store
	// run is nil if no run id is set.
	run *checkpoint.Run

	json           bool
	stdout, stderr io.Writer
}

// onStore gives cmd flags for the settings that it needs and those that it may
// have, and makes it call do with the store open.
func onStore(cmd *cobra.Command, needs, may []string, do func(context.Context, *storeCall) error) *cobra.Command {
	needs = append([]string{"store"}, needs...)
	loader := config.Bind(cmd.Flags(), config.Default(), slices.Concat(needs, may, []string{"store_key_file"})...)
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		call := &storeCall{args: args, json: *asJSON, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
		if call.cfg, err = loader.Load(os.Environ()); err != nil {
			return err
		}
		required, choosesRun := needs, false
		if own := launch.OwnStore(os.Environ()); call.cfg.Store == "" && own != "" {
			if call.cfg.Store = own; cmd.Name() == "create" {
				_ = os.MkdirAll(own, 0o700) // as private as 'sidecar run' makes it; the save reports a failure
			}
		}
		if cmd.Annotations[readsOnly] != "" {
			required, choosesRun = needs[:1], slices.Contains(needs, "run_id")
		}
		if err := errors.Join(call.cfg.Require(required...), call.cfg.CheckCheckpoints()); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		// A second signal ends the process at once.
		context.AfterFunc(ctx, stop)

		if call.store, err = call.cfg.OpenStore(ctx); err != nil {
			return err
		}
		defer call.store.Close()
		if call.cfg.RunID != "" {
			call.run, err = call.store.Run(call.cfg.RunID)
		} else if choosesRun {
			call.run, err = call.newestRun(ctx)
		}
		if err != nil {
			return err
		}
		call.warnIfInTheClear(ctx)
		if err = do(ctx, call); err != nil && ctx.Err() != nil {
			return errors.New("interrupted; it is safe to run the same command again")
		}
		return err
	}
	return cmd
}

// printResult writes result as JSON, or else has text write it for people.
func printResult[T any](call *storeCall, result T, text func(w io.Writer)) error {
	if call.json {
		encoder := json.NewEncoder(call.stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	var b strings.Builder
	text(&b)
	_, err := io.WriteString(call.stdout, b.String())
	return err
}

func (c *storeCall) warnf(format string, args ...any) {
	fmt.Fprintf(c.stderr, "sidecar: "+format+"\n", args...)
}

// warnIfInTheClear keeps a user who gave a key from trusting what it does not vouch for.
func (c *storeCall) warnIfInTheClear(ctx context.Context) {
	if c.run == nil || c.cfg.StoreKeyFile == "" {
		return
	}
	if info, err := c.run.Info(ctx); err == nil && !info.Encrypted {
		c.warnf("run %s is not encrypted, so the key does not vouch for it", info.ID)
	}
}

// stateDir returns where the stat cache lives between commands, or "" if there is no such place.
func (c *storeCall) stateDir() string {
	if c.cfg.StateDir != "" {
		return c.cfg.StateDir
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	dir := filepath.Join(cache, "agent-sidecar")
	// A save never writes to the workspace, even if that is the home directory.
	if rel, err := filepath.Rel(c.cfg.Workspace, dir); (err == nil && filepath.IsLocal(rel)) || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	return dir
}

// generationNumber is a flag or an argument. Its zero value means the newest.
type generationNumber uint64

func (g *generationNumber) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 64)
	if text != "newest" && (err != nil || number == 0) {
		return errors.New("a generation is a number from 1, or \"newest\"")
	}
	*g = generationNumber(number)
	return nil
}

func (*generationNumber) String() string { return "" }
func (*generationNumber) Type() string   { return "number" }
