package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/undo"
)

// maxListed is how many changes are listed, but in a dry run.
const maxListed = 200

type undoFlags struct {
	cmd                     *cobra.Command
	to                      int
	saved                   uint64
	dryRun, git, force, yes bool
}

type undoReport struct {
	RunID   string              `json:"run_id"`
	From    int                 `json:"from_step"`
	To      int                 `json:"to_step"`
	Changes []checkpoint.Change `json:"changes"`
	// Redo is the command that brings back what was there. It is empty after a dry run.
	Redo string `json:"redo,omitempty"`
}

func undoCommand() *cobra.Command {
	f := new(undoFlags)
	f.cmd = onStore(withDefaults(&cobra.Command{
		Use:   "undo",
		Short: "Take the workspace back to its state after a step",
		Long: `Take the workspace back to its state after a step, whichever tool changed it.
Files that later steps made are removed. 'sidecar report' lists the steps.

The present is saved first, and the command that brings it back is printed.
Transcripts, paths that either state left out, and .git are not touched. The
conversation is not undone, nor is anything outside the workspace.`,
		Example: `  sidecar undo
  sidecar undo --to 0 --dry-run`,
		Args: cobra.NoArgs,
	}), []string{"run_id"}, []string{"workspace", "include", "exclude", "max_checkpoint_bytes"}, f.undo)
	flags := f.cmd.Flags()
	flags.IntVar(&f.to, "to", 0, "the `step` to go to, earlier or later; 0 is before the agent (default one step back)")
	flags.Uint64Var(&f.saved, "saved", 0, "bring back what an undo saved under this `number`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only list what would change")
	flags.BoolVar(&f.git, "git", false, "take .git directories back too, with their commits")
	flags.BoolVar(&f.force, "force", false, "go ahead although files were changed outside the run")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	f.cmd.MarkFlagsMutuallyExclusive("to", "saved")
	return f.cmd
}

func (f *undoFlags) undo(ctx context.Context, call *storeCall) (err error) {
	opts := undo.Options{Store: call.store, Run: call.run, Save: call.cfg.SaveOptions(), Saved: f.saved, Git: f.git}
	opts.Died = func() bool { return launch.Died(os.Environ(), call.run.ID()) }
	switch {
	case f.to < 0:
		return usageError{errors.New("--to takes a step's number, from 0; without it, undo goes one step back")}
	case f.cmd.Flags().Changed("saved") && f.saved == 0:
		return usageError{errors.New("--saved takes the number that an undo printed")}
	case f.cmd.Flags().Changed("to"):
		opts.Step = &f.to
	}
	opts.Save.StateDir = "" // a live sidecar's, if a variable names one
	if opts.Save.Workspace, err = workspaceOf(ctx, call); err != nil {
		return err
	}
	plan, err := undo.New(ctx, opts)
	if err != nil {
		return err
	}
	report := undoReport{RunID: call.run.ID(), From: plan.From, To: plan.To, Changes: append([]checkpoint.Change{}, plan.Changes...)}
	screen := call.stdout
	if call.json {
		screen = call.stderr
	}
	f.printPlan(screen, plan, opts.Save.Workspace)
	if err := outsideChanges(plan); err != nil && !f.force {
		return err
	}
	if f.dryRun {
		return printResult(call, report, func(w io.Writer) { fmt.Fprintln(w, "Nothing was changed.") })
	}
	if len(plan.Changes) > 0 && !f.yes && term.IsTerminal(0) && !confirmed(ctx, call.stderr) {
		return errors.New("nothing was changed")
	}

	saved, err := plan.Apply(ctx)
	if saved == 0 {
		return err
	}
	report.Redo = f.redoCommand(call, saved)
	if err != nil {
		call.warnf("the workspace may be undone in part; to bring back what was there: %s --force", report.Redo)
		return err
	}
	return printResult(call, report, func(w io.Writer) {
		fmt.Fprintln(w, "Done. The agent's conversation is not undone, nor is anything that it did outside the workspace.")
		fmt.Fprintf(w, "To bring back what was there before:\n  %s\n", report.Redo)
	})
}

// workspaceOf never takes the current directory for the workspace of a run that had another.
func workspaceOf(ctx context.Context, call *storeCall) (string, error) {
	history, _ := run.Load(ctx, call.run, new(price.List)) // without a journal, the files will tell
	if call.cfg.Workspace != "" || len(history.Pods) == 0 {
		return run.RealPath(cmp.Or(call.cfg.Workspace, ".")), nil
	}
	dir := history.Pods[len(history.Pods)-1].Workspace
	if rel, err := filepath.Rel(dir, run.RealPath(".")); err != nil || !filepath.IsLocal(rel) {
		return "", usageError{fmt.Errorf("run %s worked in %s; change to that directory, or give --workspace", call.run.ID(), pathText(dir))}
	}
	return dir, nil
}

func (f *undoFlags) printPlan(w io.Writer, plan *undo.Plan, workspace string) {
	goal := fmt.Sprintf("after step %d", plan.To)
	if f.saved != 0 {
		goal = fmt.Sprintf("before the undo that made save %d", f.saved)
	} else if plan.To == 0 {
		goal = "before the agent (step 0)"
	}
	fmt.Fprintf(w, "Making %s what it was %s takes %s.\n", pathText(workspace), goal, countText(len(plan.Changes), "change"))
	verbs := map[string]string{"added": "restore", "removed": "remove", "modified": "revert", "mode": "chmod"}
	for i, c := range plan.Changes {
		if i == maxListed && !f.dryRun {
			fmt.Fprintf(w, "  and %d more, which --dry-run lists\n", len(plan.Changes)-i)
			break
		}
		if c.Type == "dir" {
			c.Path += "/"
		}
		fmt.Fprintf(w, "  %-7s %s\n", verbs[c.Change], pathText(c.Path))
	}
	if len(plan.Shared) > 0 {
		fmt.Fprintf(w, "Step %d ran beside step %d. What changed meanwhile may be the work of either, and stays:\n", plan.From, plan.To)
		for _, path := range plan.Shared[:min(len(plan.Shared), maxListed)] {
			fmt.Fprintf(w, "  %-7s %s\n", "keep", pathText(path))
		}
	}
	if plan.Unclean {
		fmt.Fprintln(w, "That state was read while files were changing, or a background command ran.")
	}
}

func outsideChanges(plan *undo.Plan) error {
	const most = 10
	if len(plan.Outside) == 0 {
		return nil
	}
	var paths []string
	for _, c := range plan.Outside[:min(most, len(plan.Outside))] {
		paths = append(paths, pathText(c.Path))
	}
	if more := len(plan.Outside) - most; more > 0 {
		paths = append(paths, fmt.Sprintf("and %d more", more))
	}
	by := "outside the run"
	if plan.Interrupted != 0 {
		by += fmt.Sprintf(", or by step %d, during which the sidecar died", plan.Interrupted)
	}
	return fmt.Errorf("files were changed %s: %s\nnothing was undone; --force goes ahead, and saves them first", by, strings.Join(paths, ", "))
}

func confirmed(ctx context.Context, screen io.Writer) bool {
	fmt.Fprint(screen, "Go ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func (f *undoFlags) redoCommand(call *storeCall, saved uint64) string {
	command := "sidecar undo"
	if call.cfg.IsSet("store") {
		command += " --store " + shellWord(call.cfg.Store)
	}
	if call.cfg.IsSet("store_key_file") {
		command += " --store-key-file " + shellWord(call.cfg.StoreKeyFile)
	}
	if call.cfg.IsSet("workspace") {
		command += " --workspace " + shellWord(call.cfg.Workspace)
	}
	if f.git {
		command += " --git"
	}
	return fmt.Sprintf("%s --run-id %s --saved %d", command, call.run.ID(), saved)
}
