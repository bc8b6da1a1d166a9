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
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/undo"
)

// maxListed is how many paths are listed, but in a dry run.
const maxListed = 200

type undoFlags struct {
	cmd                           *cobra.Command
	to                            int
	saved                         uint64
	turn, dryRun, git, force, yes bool
}

type undoReport struct {
	RunID   string              `json:"run_id"`
	From    int                 `json:"from_step"`
	To      int                 `json:"to_step"`
	Changes []checkpoint.Change `json:"changes"`
	// Conflicts were overwritten, Kept may not be the undone steps' work, and Lost cannot be brought back.
	Conflicts []string                 `json:"conflicts,omitempty"`
	Kept      []string                 `json:"kept,omitempty"`
	Lost      []checkpoint.MissingPath `json:"lost,omitempty"`
	// Redo is the command that brings back what was there. It is empty after a dry run.
	Redo string `json:"redo,omitempty"`
}

func undoCommand() *cobra.Command {
	f := newUndoFlags(&cobra.Command{
		Use:   "undo [RUN]",
		Short: "Take back what the agent's last step or turn did to the files",
		Long: `Take back what the agent's last step or turn did to the files, whichever tool did it.
Your own edits, and those of other runs, stay. If someone has since changed a path
that would go back, undo names it and changes nothing.

'sidecar redo' takes an undo back. Commits, the conversation and anything outside
the workspace are not undone. 'sidecar report' lists the steps.`,
		Example: `  sidecar undo
  sidecar undo --turn
  sidecar undo --to 0 --dry-run`,
	})
	flags := f.cmd.Flags()
	flags.BoolVar(&f.turn, "turn", false, "take back all that the agent did for your last prompt")
	flags.IntVar(&f.to, "to", 0, "the `step` to go to, earlier or later; 0 is before the agent (default one step back)")
	flags.Uint64Var(&f.saved, "saved", 0, "bring back what an undo saved under this `number`")
	flags.BoolVar(&f.git, "git", false, "take .git directories back too, with their commits")
	f.cmd.MarkFlagsMutuallyExclusive("turn", "to", "saved")
	return f.cmd
}

func redoCommand() *cobra.Command {
	return newUndoFlags(&cobra.Command{
		Use:   "redo [RUN]",
		Short: "Take back the last undo",
		Long:  "Take back the last undo, with whatever its --force overwrote. Each redo goes one undo further.",
	}).cmd
}

func newUndoFlags(cmd *cobra.Command) *undoFlags {
	f := &undoFlags{cmd: cmd}
	onStore(withDefaults(takesRun(cmd)), []string{"run_id"}, []string{"workspace", "include", "exclude", "max_checkpoint_bytes"}, f.undo)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "only list what would change")
	cmd.Flags().BoolVar(&f.force, "force", false, "also overwrite the paths that others have changed, after saving them")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	return f
}

func (f *undoFlags) request() (string, error) {
	switch given := f.cmd.Flags().Changed; {
	case f.cmd.Name() == "redo":
		return undo.Redo, nil
	case f.to < 0:
		return "", usageError{errors.New("--to takes a step's number, from 0; without it, undo goes one step back")}
	case given("saved") && f.saved == 0:
		return "", usageError{errors.New("--saved takes the number that an undo printed")}
	case given("to"):
		return undo.To(f.to), nil
	case given("saved"):
		return undo.Saved(f.saved), nil
	case f.turn:
		return undo.Turn, nil
	}
	return undo.Step, nil
}

func (f *undoFlags) undo(ctx context.Context, call *storeCall) (err error) {
	opts := undo.Options{Run: call.run, Save: call.cfg.SaveOptions(), Git: f.git}
	opts.Died = func() bool { return launch.Died(os.Environ(), call.run.ID()) }
	if opts.Request, err = f.request(); err != nil {
		return err
	}
	if opts.Save.Workspace, err = workspaceOf(ctx, call); err != nil {
		return err
	}
	plan, err := undo.New(ctx, opts)
	if err != nil {
		return err
	}
	defer plan.Close()
	report := undoReport{
		RunID: call.run.ID(), From: plan.From, To: plan.To, Changes: append([]checkpoint.Change{}, plan.Changes...),
		Conflicts: plan.Conflicts, Kept: slices.Concat(plan.Shared, plan.Late), Lost: plan.Lost,
	}
	screen := call.stdout
	if call.json {
		screen = call.stderr
	}
	f.printPlan(screen, plan, call.run.ID(), opts.Save.Workspace)
	if len(plan.Conflicts) > 0 && !f.force {
		return conflictError(plan)
	}
	if f.dryRun {
		printCommits(screen, plan, "")
		return printResult(call, report, func(w io.Writer) { fmt.Fprintln(w, "Nothing was changed.") })
	}
	if len(plan.Changes) > 0 && !f.yes && term.IsTerminal(0) {
		// The agent must not wait for the answer, so the plan is made again after it.
		if plan.Close(); !confirmed(ctx, call.stderr) {
			return errors.New("nothing was changed")
		}
		if plan, err = undo.New(ctx, opts); err != nil {
			return err
		}
		defer plan.Close()
		if plan.From != report.From || !slices.Equal(plan.Changes, report.Changes) || !slices.Equal(plan.Conflicts, report.Conflicts) {
			return errors.New("the files or the run have changed meanwhile, so nothing was changed; try again")
		}
	}

	if err := plan.Apply(ctx); err != nil && plan.Undo.After != 0 {
		return fmt.Errorf("%w\nit stopped half way, and nothing is lost; the same command finishes it", err)
	} else if err != nil {
		return err
	}
	command := undoCommandLine(call)
	report.Redo = fmt.Sprintf("%s --saved %d", command, plan.Saved())
	printCommits(screen, plan, command)
	return printResult(call, report, func(w io.Writer) {
		switch {
		case opts.Request == undo.Redo && len(plan.Conflicts) == 0:
			fmt.Fprintln(w, "Done.")
		case opts.Request == undo.Redo:
			fmt.Fprintf(w, "Done. To bring back what was overwritten:\n  %s\n", report.Redo)
		case len(plan.Changes) == 0:
			fmt.Fprintf(w, "No file needed a change. The workspace now stands at step %d.\n", plan.To)
		default:
			fmt.Fprintln(w, "Done. The agent's conversation is not undone, nor is anything that it did outside the workspace.")
			fmt.Fprintf(w, "'sidecar redo' brings back what was there, as this will after further undos:\n  %s\n", report.Redo)
		}
	})
}

// workspaceOf never takes the current directory for the workspace of a run that had another.
func workspaceOf(ctx context.Context, call *storeCall) (string, error) {
	dir := run.WorkspaceOf(ctx, call.run) // without a journal, the files will tell
	if call.cfg.Workspace != "" || dir == "" {
		return run.RealPath(cmp.Or(call.cfg.Workspace, ".")), nil
	}
	if rel, err := filepath.Rel(dir, run.RealPath(".")); err != nil || !filepath.IsLocal(rel) {
		return "", usageError{fmt.Errorf("run %s worked in %s; change to that directory, or give --workspace", call.run.ID(), plain.Path(dir))}
	}
	return dir, nil
}

func (f *undoFlags) printPlan(w io.Writer, plan *undo.Plan, runID, workspace string) {
	var goals []string
	if len(plan.Gone) > 0 {
		goals = append(goals, "undoing "+run.StepsText(plan.Gone))
	}
	if len(plan.Back) > 0 {
		goals = append(goals, "bringing back "+run.StepsText(plan.Back))
	}
	if plan.Undo.Resumes {
		goals = append(goals, "finishing what had stopped half way")
	}
	state := fmt.Sprintf("after step %d", plan.To)
	if plan.To == 0 {
		state = "before the agent (step 0)"
	}
	fmt.Fprintf(w, "Run %s, in %s%s.\n", runID, plain.Path(workspace), strings.TrimSuffix(": "+strings.Join(goals, ", "), ": "))
	fmt.Fprintf(w, "Going to the state %s takes %s.\n", state, plain.Count(len(plan.Changes), "change"))
	verbs := map[string]string{"added": "restore", "removed": "remove", "modified": "revert", "mode": "chmod"}
	listPaths(w, "", plan.Changes, f.dryRun, func(c checkpoint.Change) string {
		if c.Type == "dir" {
			c.Path += "/"
		}
		return fmt.Sprintf("%-7s %s", verbs[c.Change], plain.Path(c.Path))
	})
	keep := func(path string) string { return "keep    " + plain.Path(path) }
	listPaths(w, "These changed while another step was running too, may be the work of either, and stay:\n", plan.Shared, f.dryRun, keep)
	listPaths(w, "These were last written while none of the run's tools ran, so by someone else, and stay:\n", plan.Late, f.dryRun, keep)
	listPaths(w, "These cannot be brought back, since no checkpoint holds them:\n", plan.Lost, f.dryRun, func(m checkpoint.MissingPath) string {
		return fmt.Sprintf("lost    %s (%s)", plain.Path(m.Path), m.Reason)
	})
}

func listPaths[T checkpoint.Change | checkpoint.MissingPath | string](w io.Writer, heading string, items []T, all bool, line func(T) string) {
	for i, item := range items {
		if i == maxListed && !all {
			fmt.Fprintf(w, "  and %d more, which --dry-run lists\n", len(items)-i)
			return
		}
		fmt.Fprintf(w, "%s  %s\n", heading, line(item))
		heading = ""
	}
}

// printCommits takes the start of an undo's command line, or "" before the files are undone.
func printCommits(w io.Writer, plan *undo.Plan, command string) {
	c := plan.Commits
	byGit := c.Command(func(branch string) string { return plain.ShellWord(plain.Path(branch)) })
	switch {
	case c.Inside:
		fmt.Fprintf(w, "The run's commits stay in git, as does a merge or a rebase that it began. To take those back too:\n  %s --to %d --git\n", cmp.Or(command, "sidecar undo"), plan.To)
		if byGit != "" && !c.Others {
			fmt.Fprintf(w, "or only move git's head:\n  %s\n", byGit)
		}
	case byGit != "" && c.Others:
		fmt.Fprintf(w, "The commits made since stay in git, and some were made outside these steps. To take back all of them:\n  %s\n", byGit)
	case byGit != "":
		fmt.Fprintf(w, "The run's commits stay in git. To take them back too:\n  %s\n", byGit)
	}
}

func conflictError(plan *undo.Plan) error {
	var paths strings.Builder
	listPaths(&paths, "", plan.Conflicts, false, plain.Path)
	by := "outside the run"
	if plan.Interrupted != 0 {
		by += fmt.Sprintf(", or by step %d, during which the sidecar died", plan.Interrupted)
	}
	return fmt.Errorf("these paths were changed %s:\n%snothing was changed; --force goes ahead, and saves them first", by, &paths)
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

// undoCommandLine returns the start of a command for the same run.
func undoCommandLine(call *storeCall) string {
	command := "sidecar undo"
	if call.cfg.IsSet("store") {
		command += " --store " + plain.ShellWord(call.cfg.Store)
	}
	if call.cfg.IsSet("store_key_file") {
		command += " --store-key-file " + plain.ShellWord(call.cfg.StoreKeyFile)
	}
	if call.cfg.IsSet("workspace") {
		command += " --workspace " + plain.ShellWord(call.cfg.Workspace)
	}
	return command + " --run-id " + call.run.ID()
}
