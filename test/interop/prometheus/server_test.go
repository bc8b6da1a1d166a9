//go:build interop

package prometheus_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/telemetrytest"
)

// server is the base URL of a real Prometheus.
type server string

// startPrometheus scrapes the fleet. The healthy pod has a job of its own, so
// that an alert about it can be told from the others.
func startPrometheus(t *testing.T, f *fleet) server {
	t.Helper()
	config := "global: {scrape_interval: 1s}\nscrape_configs:\n- job_name: agent-sidecar\n  static_configs:\n"
	for name, p := range f.pods {
		job := "agent-sidecar"
		if name == "healthy" {
			job = name
		}
		config += fmt.Sprintf("  - {targets: [%q], labels: {job: %s, instance: %s}}\n", strings.TrimPrefix(p.AdminURL, "http://"), job, name)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()

	var log bytes.Buffer
	cmd := exec.Command("prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data",
		"--web.listen-address="+listener.Addr().String(), "--enable-feature=exemplar-storage")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{}, &log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the log of Prometheus:\n%s", &log)
		}
	})

	s := server("http://" + listener.Addr().String())
	telemetrytest.Eventually(t, "a scrape of every pod", func() bool {
		got, err := s.query(`count(up) and sum(sidecar_checkpoint_fenced) == 1 and sum(sidecar_telemetry_errors_total) > 0 and sum(up) == count(up) - 1`)
		return err == nil && got[""] == float64(len(f.pods))
	})
	return s
}

func get[T any](s server, path string, params url.Values) (T, error) {
	var answer struct {
		Error string
		Data  T
	}
	resp, err := http.Get(string(s) + "/api/v1/" + path + "?" + params.Encode())
	if err != nil {
		return answer.Data, err
	}
	defer resp.Body.Close()
	if err = json.NewDecoder(resp.Body).Decode(&answer); err == nil && answer.Error != "" {
		err = fmt.Errorf("prometheus: %s", answer.Error)
	}
	return answer.Data, err
}

// samples maps the values of a series' labels, in the order of their names, to
// its value. Addresses and the fleet's usual job are left out.
type samples map[string]float64

func (s server) query(expr string) (samples, error) {
	data, err := get[struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.Number
		}
	}](s, "query", url.Values{"query": {"(" + expr + ") >= 0"}}) // which drops NaN
	got := samples{}
	for _, series := range data.Result {
		var labels []string
		for name, value := range series.Metric {
			if name != "__name__" && value != "agent-sidecar" && !strings.HasPrefix(value, "127.0.0.1") {
				labels = append(labels, name+"="+value)
			}
		}
		slices.Sort(labels)
		for i := range labels {
			_, labels[i], _ = strings.Cut(labels[i], "=")
		}
		if got[strings.Join(labels, " ")], err = strconv.ParseFloat(series.Value[1].String(), 64); err != nil {
			break
		}
	}
	return got, err
}
