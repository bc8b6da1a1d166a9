package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
)

type exportReport struct {
	Generation checkpoint.Generation `json:"generation"`
	Output     string                `json:"output"`
}

func checkpointExportCommand() *cobra.Command {
	var generation generationNumber
	var output string
	cmd := onStore(&cobra.Command{
		Use:   "export",
		Short: "Write a generation as a plain .tar.zst",
		Example: `  sidecar checkpoint export --store s3://checkpoints --run-id fix-1234 --output work.tar.zst
  sidecar checkpoint export --store s3://checkpoints --run-id fix-1234 | tar --zstd -x -C ./work`,
		Args: cobra.NoArgs,
	}, []string{"run_id"}, nil, func(ctx context.Context, call *storeCall) error {
		report := exportReport{Output: output}
		export := func(to io.Writer) (err error) {
			progress, erase := progressBar(call.stderr, "Exporting")
			defer erase()
			report.Generation, err = call.run.Export(ctx, uint64(generation), to, progress)
			return err
		}
		if output == "-" {
			if _, isTerminal := terminalOf(call.stdout); isTerminal || call.json {
				return usageError{errors.New("name a file with --output; an archive cannot go to a terminal, or beside --json")}
			}
			return export(call.stdout)
		}
		if err := writeWhole(output, export); err != nil {
			return err
		}
		return printResult(call, report, func(w io.Writer) {
			g := report.Generation
			fmt.Fprintf(w, "Exported generation %d of run %s to %s: %s, %s.\n", g.Number, call.run.ID(), plain.Path(output), plain.Count(g.Files, "file"), plain.Bytes(g.Bytes))
		})
	})
	cmd.Flags().Var(&generation, "generation", "the generation to export (default the newest)")
	cmd.Flags().StringVarP(&output, "output", "o", "-", "`file` to write, or - for standard output")
	return cmd
}

// writeWhole replaces a file only once write has succeeded. A link, a pipe or a
// device is written through.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".sidecar-export-")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
