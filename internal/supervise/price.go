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
	if r.Config.Run.MaxCost == 0 || r.command.Known == nil || r.command.Known.Model() == "" {
		return nil
	}
	options, err := r.Config.ProxyOptions(r.Environ)
	if err != nil {
		return err
	}
	model, prices := r.command.Known.Model(), price.List{Overrides: r.Config.Run.Prices}
	hosts := []string{""}
	for _, route := range options.Routes {
		if u, err := url.Parse(route.Upstream.URL); err == nil {
			hosts = append(hosts, u.Hostname())
		}
	}
	if _, known := prices.Knows("", model); known {
		return nil
	}
	for _, host := range hosts {
		if own, _ := prices.Knows(host, model); own || tellsCost.MatchString(host) {
			return nil
		}
	}
	return UsageError{run.Unpriced(model)}
}
