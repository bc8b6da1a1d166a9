package server

import (
	"testing"
	"time"

	"agent-sidecar/internal/config"
)

func TestDefaultsReachTheFinalAttempt(t *testing.T) {
	cfg := config.Default()
	const kubernetesGrace = 30 * time.Second
	for _, delay := range []time.Duration{cfg.ShutdownDelay, 15 * time.Second, time.Hour} {
		p := planStop(cfg.ShutdownTimeout, delay, true)
		if budget := p.finalEnd - p.drain; budget < 5*p.floor || cfg.ShutdownTimeout >= kubernetesGrace {
			t.Errorf("after a delay of %v and the longest drain, the final checkpoint has %v: %+v", delay, budget, p)
		}
	}
}

func TestDrainingNeverTakesTheCheckpointsTime(t *testing.T) {
	for timeout := 10 * time.Millisecond; timeout < time.Hour; timeout += timeout / 10 {
		for _, delay := range []time.Duration{0, timeout / 2, timeout} {
			p := planStop(timeout, delay, true)
			inOrder := 0 <= p.linger && p.linger <= p.drain && p.drain <= p.finalEnd && p.finalEnd < timeout
			if !inOrder || p.drain > 0 && p.finalEnd-p.drain <= p.floor {
				t.Fatalf("timeout %v, delay %v: %+v", timeout, delay, p)
			}
		}
	}
}
