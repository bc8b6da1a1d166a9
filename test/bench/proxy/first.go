package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// playFirst has all peers running, and lets them take turns at each request.
// The machine drifts by more from one round to the next than the peers differ.
func (b *bench) playFirst(ctx context.Context, sc scenario, peers []peer) (err error) {
	agents, requests := make([]*agent, len(peers)), make([][]byte, len(peers))
	for i, p := range peers {
		var proc *process
		if proc, err = start(ctx, p, site{upstream: b.upstream.address, protocol: b.wire}, b.dir); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		defer func() { err = proc.stop(err) }()
		if agents[i], err = b.connect(ctx, proc.address); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		defer agents[i].close()
		requests[i] = b.request(proc.address, sc.requestBytes)
	}

	times := make([][]time.Duration, len(peers))
	for round := range b.rounds * b.requests {
		for turn := range peers {
			i := (round + turn) % len(peers)
			took, err := agents[i].firstToken(requests[i])
			if err != nil {
				return fmt.Errorf("%s: %w", peers[i].name, err)
			}
			times[i] = append(times[i], took)
		}
	}
	fmt.Printf("\nThe first token of %d requests of %d KiB, with the peers taking turns:\n\n", len(times[0]), sc.requestBytes>>10)
	fmt.Println("| Peer | Version | Median, ms | p90, ms |\n|---|---|--:|--:|")
	for i, p := range peers {
		n := len(times[i])
		slices.Sort(times[i])
		fmt.Printf("| %s | %s | %.2f | %.2f |\n", p.name, p.version, millis(times[i][n/2]), millis(times[i][n*9/10]))
	}
	return nil
}
