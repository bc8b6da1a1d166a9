package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
)

const healthTimeout = 3 * time.Second

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if the running sidecar is alive, for a container's health check",
		Args:  cobra.NoArgs,
	}
	settings := config.Bind(cmd.Flags(), config.Default(), "admin_listen")
	ready := cmd.Flags().Bool("ready", false, "ask whether it is ready for the agent, and not only alive")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := settings.Load(os.Environ())
		if err != nil {
			return err
		}
		url := config.LocalURL(cfg.AdminListen) + "/healthz"
		if *ready {
			url = config.LocalURL(cfg.AdminListen) + "/readyz"
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), healthTimeout)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		// A bare transport, because HTTP_PROXY is not for this.
		response, err := new(http.Transport).RoundTrip(request)
		if err != nil {
			return fmt.Errorf("no sidecar answers at %s: %w", url, err)
		}
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, 4096))
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %d: %q", url, response.StatusCode, strings.TrimSpace(string(body)))
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
		return err
	}
	return cmd
}
