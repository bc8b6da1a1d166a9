package server

import (
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"agent-sidecar/internal/config"
)

const (
	// firstScrape is how long Prometheus may take to find a new sidecar and scrape it, at an interval of 15 s.
	firstScrape = 30 * time.Second
	// A scraper that stays away this long is not waited for.
	scraperGone = 2 * time.Minute
	maxScrapers = 8
)

// scrapes knows who reads the metrics, so that a stop can wait until they have the run's last figures.
type scrapes struct {
	off bool
	// firstBy is until when a scraper is expected although none has come.
	firstBy time.Time

	mu sync.Mutex
	// began has the start of the latest scrape by each host that says that it is a scraper, and latest that by anyone.
	began  map[string]time.Time
	latest time.Time
}

func newScrapes(cfg *config.Config, opts Options) *scrapes {
	s := &scrapes{began: map[string]time.Time{}}
	_, port, _ := net.SplitHostPort(cfg.AdminListen)
	// The port of `run` is chosen by chance unless someone means to reach it.
	findable := port != "0" && (opts.Command != nil || config.Getenv(opts.Environ, "KUBERNETES_SERVICE_HOST") != "")
	switch chosen := cfg.AwaitScrape; {
	case chosen != nil && *chosen:
		s.firstBy = time.Now().Add(scraperGone)
	case chosen != nil:
		s.off = true
	case findable:
		s.firstBy = time.Now().Add(firstScrape)
	}
	return s
}

func (s *scrapes) watch(metrics http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		if metrics.ServeHTTP(w, r); r.Context().Err() != nil {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.latest = began
		maps.DeleteFunc(s.began, func(_ string, last time.Time) bool { return began.Sub(last) > scraperGone })
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		if _, known := s.began[host]; r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds") != "" && (known || len(s.began) < maxScrapers) {
			s.began[host] = began
		}
	})
}

// due returns until when a scrape may come that has yet to see what was counted by the given time. It is in the past if none will.
func (s *scrapes) due(counted time.Time) (until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.off {
		return until
	}
	if len(s.began) == 0 && s.latest.Before(counted) {
		return s.firstBy
	}
	for _, last := range s.began {
		if gone := last.Add(scraperGone); last.Before(counted) && gone.After(until) {
			until = gone
		}
	}
	return until
}
