package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// scenario is one table of the report.
type scenario struct {
	streams, rate int // rate is in events a second, for each stream
	requestBytes  int
	// hold has the sidecar keep all text until the answer is whole.
	hold, checkpoint, faults, first bool
}

func scenarioNamed(name string) (scenario, error) {
	switch name {
	case "base":
		return scenario{streams: 200, rate: 100, requestBytes: 400 << 10}, nil
	case "hold":
		return scenario{streams: 200, rate: 100, hold: true}, nil
	case "first":
		return scenario{requestBytes: 400 << 10, first: true}, nil
	case "light": // a load that LiteLLM keeps up with
		return scenario{streams: 10, rate: 30, requestBytes: 400 << 10}, nil
	case "faults":
		return scenario{faults: true}, nil
	case "tenfold":
		// At 100 events a second the load alone would need more than a core.
		return scenario{streams: 2000, rate: 10, requestBytes: 4 << 20}, nil
	case "checkpoint":
		return scenario{streams: 200, rate: 100, checkpoint: true}, nil
	}
	return scenario{}, fmt.Errorf("no scenario is named %q; there are base, hold, first, light, tenfold, checkpoint and faults", name)
}

// trial is what one round measured of one peer.
type trial struct {
	streams, saving        streamFigures // saving is during a checkpoint
	firstToken, requestCPU time.Duration
	idle, peak             uint64 // resident bytes
}

type bench struct {
	settings
	wire     protocol
	upstream *upstream
	dir      string
}

// play interleaves the peers, and lets each go first in turn, so that a
// machine's drift falls on all alike.
func (b *bench) play(ctx context.Context, sc scenario, peers []peer) error {
	if sc.checkpoint {
		peers = slices.DeleteFunc(slices.Clone(peers), func(p peer) bool { return !p.sidecar })
		if len(peers) == 0 {
			return errors.New("the checkpoint scenario needs a sidecar among -peers")
		}
		if err := b.copyGoTree(); err != nil {
			return fmt.Errorf("copy the Go distribution: %w", err)
		}
	}
	trials := make([][]trial, len(peers))
	for round := range b.rounds {
		for turn := range peers {
			i := (round + turn) % len(peers)
			fmt.Fprintf(os.Stderr, "round %d of %d: %s\n", round+1, b.rounds, peers[i].name)
			t, err := b.try(ctx, sc, peers[i])
			if err != nil {
				return fmt.Errorf("%s: %w", peers[i].name, err)
			}
			trials[i] = append(trials[i], t)
		}
	}
	printTable(sc, peers, trials)
	return nil
}

func (b *bench) workspace() string { return filepath.Join(b.dir, "workspace") }

func (b *bench) copyGoTree() error {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	return os.CopyFS(b.workspace(), os.DirFS(strings.TrimSpace(string(root))))
}

// try starts a peer afresh, and measures it.
func (b *bench) try(ctx context.Context, sc scenario, p peer) (t trial, err error) {
	at := site{upstream: b.upstream.address, protocol: b.wire, hold: sc.hold}
	if sc.checkpoint {
		at.workspace = b.workspace()
	}
	exported := b.upstream.exports.Load()
	proc, err := start(ctx, p, at, b.dir)
	if err != nil {
		return t, err
	}
	defer func() {
		err = proc.stop(err)
		if err == nil && p.traces && b.upstream.exports.Load() == exported {
			err = errors.New("it exported no traces")
		}
	}()

	if _, _, err := b.firstTokens(ctx, proc, 1<<10, 1); err != nil {
		return t, err
	}
	if err := sleep(ctx, 500*time.Millisecond); err != nil {
		return t, err
	}
	t.idle = proc.usage().resident

	if t.streams, err = b.streams(ctx, proc, sc, func() error { return sleep(ctx, b.window) }); err != nil {
		return t, err
	}
	if sc.checkpoint {
		t.saving, err = b.streams(ctx, proc, sc, func() error { return checkpoint(ctx, proc.address) })
	} else if !sc.hold {
		t.firstToken, t.requestCPU, err = b.firstTokens(ctx, proc, sc.requestBytes, b.requests)
	}
	t.peak = proc.usage().peak
	return t, err
}

// checkpoint returns once the run's first generation, the whole tree, is stored.
func checkpoint(ctx context.Context, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/_sidecar/checkpoint?force=true", nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || !strings.Contains(string(body), `"generation":1,`) || strings.Contains(string(body), `"stored_bytes":0`)) {
		err = fmt.Errorf("want a first checkpoint, got %s: %s", resp.Status, body)
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
