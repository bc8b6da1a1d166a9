package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
)

func keygenCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Print a new key for --store-key-file",
		Long: `Print a new key for --store-key-file: an age identity, with its public key in a
comment. Keep a copy: without it, nothing that it encrypts can be read.`,
		Example: "  sidecar keygen -o store.key",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			identity, recipient, err := checkpoint.NewKey()
			if err != nil {
				return err
			}
			text := fmt.Sprintf("# public key: %s\n%s\n", recipient, identity)
			if output == "" {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
				return err
			}
			f, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			_, err = f.WriteString(text)
			if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), recipient)
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the key to this new `file`, which only you can read, and print the public key")
	return cmd
}
