package supervise

import (
	"net/url"
	"regexp"

	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

// tellsCost matches the hosts whose answers state their cost, or name the model behind a deployment.
var tellsCost = regexp.MustCompile(`(openrouter\.ai|vercel\.sh|perplexity\.ai|azure\.com|azure-api\.net)$`)

// checkPrice refuses to start an agent whose model a cost limit could not count, where its command names the model.
func (r *runner) checkPrice() error {
	if r.Config.Run.MaxCost == 0 || r.command.Model() == "" {
		return nil
	}
	options, err := r.Config.ProxyOptions(r.Environ)
	if err != nil {
		return err
	}
	model, prices := r.command.Model(), price.List{Overrides: r.Config.Run.Prices}
	if _, known := prices.Knows("", model); known {
		return nil
	}
	for _, route := range options.Routes {
		if u, err := url.Parse(route.Upstream.URL); err == nil {
			if own, _ := prices.Knows(u.Hostname(), model); own || tellsCost.MatchString(u.Hostname()) {
				return nil
			}
		}
	}
	return UsageError{run.Unpriced(model)}
}
