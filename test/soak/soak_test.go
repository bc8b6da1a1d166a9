//go:build linux

// Package soak_test keeps the real binary under load while everything around it
// goes wrong. The default size takes seconds; the script named run makes a million requests.
package soak_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeaws"
	"agent-sidecar/internal/testkit/sidecartest"
)

var (
	requests = flag.Int("requests", 1000, "how many requests the soak makes")
	seed     = flag.Uint64("seed", 1, "decides each request's answer and faults")
	agents   = flag.Int("agents", 200, "how many requests are in flight at once")
	stallAt  = flag.Duration("stall", 2*time.Second, "the sidecar's stall timeout, which a busy machine must not reach by itself")

	binary sidecartest.Binary
)

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

// quiet keeps a failure from printing the whole of the sidecar's log.
type quiet struct{ testing.TB }

func (quiet) Logf(string, ...any) {}

// soak is one run.
type soak struct {
	t       *testing.T
	model   *model
	fleet   *fleet
	sidecar *sidecartest.Sidecar
	idle    use
	counts  *outcomeCounts
	wrong   atomic.Int64
}

func TestSoak(t *testing.T) {
	s := &soak{t: t, model: newModel(*seed, *requests), counts: newOutcomeCounts()}
	s.fleet = startFleet(t, s.model)
	s.sidecar = binary.Serve(quiet{t}, fakeaws.Dummy().Environ(), "--config", s.fleet.config(), "--stall-timeout", stallAt.String(), "--keep-alive", "1s")
	s.idle = settledUse(t, s.sidecar)
	start, base := time.Now(), s.idle
	t.Logf("at the start: %v", base)

	// Once all that is kept on purpose has reached its bound, the baseline stays where it is.
	var grown error
	for done := 0; done < *requests; {
		next, joined := min(done+waveSize, *requests), s.counts.joinedBytes
		s.wave(done, next)
		filling := min(s.counts.joinedBytes, maxJoinedBytes) - min(joined, maxJoinedBytes)
		now, err := returnsTo(t, s.sidecar, base, slack(done == 0, filling))
		if grown = errors.Join(grown, err); done == 0 || filling > 0 {
			base = now
		}
		done = next
		checkOwnAccount(t, s.sidecar, done, s.counts)
		t.Logf("after %d and %v: %v; %d MiB of stored answers joined", done, time.Since(start).Round(time.Second), now, s.counts.joinedBytes/mib)
	}

	if grown != nil {
		t.Error(grown)
	}
	var bySends [maxSends + 1]int
	for n := range *requests {
		if sends := s.model.played(n).sends; sends > maxSends {
			t.Errorf("%v: %d sends", newCase(*seed, n), sends)
		} else {
			bySends[sends]++
		}
	}
	s.counts.check(t)
	if code := s.sidecar.Stop(); code != 0 {
		t.Errorf("the sidecar exited with %d", code)
	}
	t.Logf("seed %d took %v, with %d upstream restarts", *seed, time.Since(start).Round(time.Second), s.fleet.restarts)
	t.Logf("%v\nrequests by their number of sends, from 0: %v", s.counts, bySends)
}

// wave makes and judges a range of the requests, and then closes every connection to and from the sidecar.
func (s *soak) wave(from, to int) {
	clients := newClients()
	const enough = 10
	var taken atomic.Int64
	var working sync.WaitGroup
	for range *agents {
		working.Go(func() {
			for {
				n := from + int(taken.Add(1)) - 1
				if n >= to || s.wrong.Load() >= enough {
					return
				}
				if (n+1)%min(*requests/10+1, 500) == 0 {
					s.fleet.restartNext()
				}
				c := newCase(*seed, n)
				got := clients.ask(s.sidecar.URL, c)
				played := s.model.played(n)
				result, err := c.judge(got, played)
				if err != nil && s.wrong.Add(1) <= enough {
					s.t.Errorf("%v: %v\n%s\n%s", c, err, got, linesWith(s.sidecar.Log(), got.traceID))
				}
				s.counts.add(c, played, result)
			}
		})
	}
	working.Wait()
	clients.close()
	if s.wrong.Load() >= enough {
		s.t.FailNow()
	}

	// Dropping connections would hide what the sidecar has failed to let go of, so that is checked first.
	eventually(s.t, func() error {
		if n := s.model.playing.Load(); n != 0 {
			return fmt.Errorf("the upstreams still have %d requests", n)
		}
		// HTTP/2 needs a few connections, and HTTP/1.1 pools no more than were in use at once.
		pooled := 4*len(s.fleet.servers) + *agents*s.fleet.pools
		if n := scrape(s.t, s.sidecar).sum("process_open_fds"); n > s.idle.descriptors+pooled {
			return fmt.Errorf("the sidecar has %d descriptors, more than its pools explain", n)
		}
		return nil
	})
	s.fleet.dropConnections()
}

// checkOwnAccount compares what the sidecar says of the run with what the agents saw. It uses up the log.
func checkOwnAccount(t *testing.T, sidecar *sidecartest.Sidecar, made int, counts *outcomeCounts) {
	t.Helper()
	eventually(t, func() error {
		m := scrape(t, sidecar)
		if active := m.sum("sidecar_active_requests"); active != 0 {
			return fmt.Errorf("the sidecar counts %d active requests", active)
		}
		// A request whose agent hung up may have ended in any way before that. A 400 fails only a model call.
		unsure := counts.byOutcome[hungUp]
		if said, saw := m.sum("sidecar_requests_total", `outcome="failed"`), counts.byOutcome[failed]; said > saw+unsure+counts.byOutcome[rejected] || said < saw {
			return fmt.Errorf("the sidecar counts %d failed requests, and the agents saw %d", said, saw)
		}
		if said := m.sum("sidecar_requests_total"); said > made || said < made-unsure {
			return fmt.Errorf("the sidecar counts %d requests of %d", said, made)
		}
		return nil
	})
	if _, status := sidecar.Admin("/status"); !strings.Contains(strings.ReplaceAll(status, " ", ""), `"buffered_bytes":0`) {
		t.Errorf("bytes still count as buffered: %s", status)
	}
	// Nothing in the soak is beyond recovery, so only a spent budget or a 400 may end a request.
	// A 400 to a plain GET is passed through, and a restart can cut its body.
	due := []string{"reason=budget_exhausted attempt=3/3", `"status":400`, `"obstacle":"unknown_protocol"`}
	log := sidecar.TakeLog()
	for line := range strings.Lines(linesWith(log, "not recovering")) {
		if !slices.ContainsFunc(due, func(sign string) bool { return strings.Contains(line, sign) }) {
			t.Errorf("the sidecar gave up early: %s", line)
		}
	}
	for _, never := range []string{"panic", private, fakeaws.Dummy().SessionToken} {
		if lines := linesWith(log, never); lines != "" {
			t.Errorf("the log has %q:\n%.2000s", never, lines)
		}
	}
}

func linesWith(log, text string) string {
	var found strings.Builder
	for line := range strings.Lines(log) {
		if text != "" && strings.Contains(line, text) {
			found.WriteString(line)
		}
	}
	return found.String()
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
