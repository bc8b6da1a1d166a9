//go:build interop

package differ_test

import (
	"flag"
	"os"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeaws"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/test/sdk/clients"
	"agent-sidecar/test/sdk/programs"
)

var (
	realSeeds = flag.Int("real-seeds", 12, "how many seeded scripts each JavaScript and Python SDK plays")
	slow      = flag.Bool("slow", false, "have JavaScript and Python play the scripts that take minutes too")

	binary sidecartest.Binary
)

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

// These SDKs run against the real binary in real time. Scripts mostly wait, so all play at once.
func TestProgramsAreNoWorseOff(t *testing.T) {
	t.Parallel()
	upstream, model := newUpstream()
	direct := sidecartest.Upstream(t, model).URL
	sidecar := binary.Serve(t, nil, "--upstream", direct)
	longest := 3 * time.Second
	if *slow {
		longest = time.Minute
	}

	var playing sync.WaitGroup
	defer playing.Wait()
	for _, name := range []string{"ask.mjs", "ask.py"} {
		ask := clients.Start(t, programs.Cmd(t, name, fakeaws.Dummy().Environ()))
		for api := range clients.Go {
			sdk := trial{api: api, ask: ask, upstream: upstream, direct: direct, sidecar: sidecar.URL}
			// The first call loads the SDK, which must not count against a time-out.
			if worse := sdk.compare(namedScripts()[0]); worse != "" {
				t.Fatal(worse)
			}
			for _, s := range scripts(*realSeeds, longest) {
				if s.slow && !*slow {
					continue
				}
				playing.Go(func() {
					t.Run(name+"/"+api+"/"+s.name, func(t *testing.T) {
						if worse := sdk.compare(s); worse != "" {
							t.Error(worse)
						}
					})
				})
			}
		}
	}
}
