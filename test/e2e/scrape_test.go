package e2e_test

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

func scrape(t *testing.T, admin string) string {
	t.Helper()
	req, _ := http.NewRequest(http.MethodGet, admin+"/metrics", nil)
	req.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", "10")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	page, _ := io.ReadAll(resp.Body)
	return string(page)
}

func TestAStoppingSidecarWaitsForItsScraperOnly(t *testing.T) {
	const waiting, missed = "waiting for a last scrape", "no last scrape came"
	job := newPodJob(t, fm.Say("Done."))

	p := job.ready("--shutdown-timeout", "5m")
	scrape(t, p.AdminURL)
	_, _ = p.ask(t.Context())
	_ = p.Process.Signal(syscall.SIGTERM)
	p.WaitLog(waiting)
	p.Admin("/metrics") // a person's look is not the scraper's
	wantMentions(t, "the last scrape", scrape(t, p.AdminURL), `state="finished"`, `sidecar_checkpoint_handoffs_total{final="`, "sidecar_turns_total")
	p.wantExit(p.Wait(), 0)

	p = job.ready("--shutdown-timeout", "4s")
	scrape(t, p.AdminURL)
	p.wantExit(p.Stop(), 0)
	wantMentions(t, "the log", p.Log(), missed)

	job.env = []string{"KUBERNETES_SERVICE_HOST=set"}
	p = job.ready("--admin-listen", sidecartest.FreeAddress(t))
	_ = p.Process.Signal(syscall.SIGTERM)
	p.WaitLog(waiting) // a Job may end before Prometheus has found it
	scrape(t, p.AdminURL)
	p.wantExit(p.Wait(), 0)

	for _, off := range []bool{true, false} {
		if p = job.ready("--await-scrape=" + map[bool]string{true: "false", false: "auto"}[off]); off {
			scrape(t, p.AdminURL)
		}
		p.Admin("/metrics")
		if p.wantExit(p.Stop(), 0); strings.Contains(p.Log(), waiting) {
			t.Errorf("it waited for nobody:\n%s", p.Log())
		}
	}
}

func TestCtrlCEndsTheWaitForAScrape(t *testing.T) {
	j := newNightJob(t, `work "$@"`, fm.Say("Done."))
	cmd := j.run("--await-scrape --shutdown-timeout 5m")
	s := j.piped(cmd)
	s.line("for a last scrape")
	_ = cmd.Process.Signal(syscall.SIGINT)
	s.wantExit(0)
}
