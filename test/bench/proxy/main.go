// Command proxy measures the sidecar beside a direct connection, nginx, HAProxy
// and Caddy, and prints Markdown. It needs Linux, and the peers on PATH.
//
//	go run ./test/bench/proxy
//	go run ./test/bench/proxy -scenarios base,hold,first,tenfold,checkpoint
//	go run ./test/bench/proxy -scenarios light,faults -peers direct,litellm,sidecar
//	go run ./test/bench/proxy -peers nginx,sidecar,/tmp/older-sidecar -rounds 3
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// settings are the flags.
type settings struct {
	peers, scenarios, protocol string
	rounds, requests           int
	window                     time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.peers, "peers", "direct,nginx,haproxy,caddy,sidecar,sidecar+traces,sidecar+journal", "what to measure; a path is another build of the sidecar")
	flag.StringVar(&s.scenarios, "scenarios", "base", "any of base, hold, first, light, tenfold, checkpoint and faults")
	flag.StringVar(&s.protocol, "protocol", "anthropic", "anthropic or chat")
	flag.IntVar(&s.rounds, "rounds", 5, "how often each peer is started and measured")
	flag.IntVar(&s.requests, "requests", 200, "large requests in a round")
	flag.DurationVar(&s.window, "window", 4*time.Second, "how long streams are measured in a round")
	flag.Parse()

	// The sidecar is built as the image has it, with no C library.
	_ = os.Setenv("CGO_ENABLED", "0")
	// The load and the upstream share one core, which leaves the rest to the peer.
	runtime.GOMAXPROCS(1)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	if s.rounds < 1 || s.requests < 1 || s.window <= 0 {
		return errors.New("-rounds, -requests and -window must be above 0")
	}
	wire, err := protocolNamed(s.protocol)
	if err != nil {
		return err
	}
	var scenarios []scenario
	for name := range strings.SplitSeq(s.scenarios, ",") {
		sc, err := scenarioNamed(name)
		if err != nil {
			return err
		}
		scenarios = append(scenarios, sc)
	}
	dir, err := os.MkdirTemp("", "bench-proxy")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	peers, err := findPeers(strings.Split(s.peers, ","), dir)
	if err != nil {
		return err
	}
	up, err := startUpstream(wire)
	if err != nil {
		return err
	}
	defer up.close()

	b := &bench{settings: s, wire: wire, upstream: up, dir: dir}
	printHeading(s)
	for _, sc := range scenarios {
		play := b.play
		if sc.faults {
			play = b.playFaults
		} else if sc.first {
			play = b.playFirst
		}
		if err := play(ctx, sc, peers); err != nil {
			return err
		}
	}
	return nil
}
