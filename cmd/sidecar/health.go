package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/admin"
	"agent-sidecar/internal/config"
)

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if the running sidecar is alive, for a container's health check",
		Args:  cobra.NoArgs,
	}
	ready := cmd.Flags().Bool("ready", false, "ask whether it is ready for the agent, and not only alive")
	return withSettings(cmd, func(cfg *config.Config, _ []string) error {
		url := config.LocalURL(cfg.AdminListen) + "/healthz"
		if *ready {
			url = config.LocalURL(cfg.AdminListen) + "/readyz"
		}
		code, body, err := admin.Get(cmd.Context(), url)
		if err != nil {
			return err
		} else if code != http.StatusOK {
			return fmt.Errorf("%s answered %d: %.4096q", url, code, strings.TrimSpace(string(body)))
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
		return err
	}, "admin_listen")
}
