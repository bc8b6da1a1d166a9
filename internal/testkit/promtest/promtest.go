// Package promtest runs a real Prometheus, which must be on PATH, and asks it what the shipped dashboard does.
package promtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

// Server is the base URL of a real Prometheus.
type Server string

// Start runs one with this configuration until the test ends. It may not answer yet.
func Start(t *testing.T, config string) Server {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	address := sidecartest.FreeAddress(t)
	var log bytes.Buffer
	cmd := exec.Command("prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data",
		"--web.listen-address="+address, "--enable-feature=exemplar-storage")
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

	return Server("http://" + address)
}

// Get returns the data of an answer from under /api/v1/.
func Get[T any](s Server, path string, params url.Values) (T, error) {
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

// Samples maps the values of a series' labels, in the order of their names, to
// its value. Addresses and the usual job are left out.
type Samples map[string]float64

// Query evaluates an expression now.
func (s Server) Query(expr string) (Samples, error) {
	data, err := Get[struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.Number
		}
	}](s, "query", url.Values{"query": {"(" + expr + ") >= 0"}}) // which drops NaN
	got := Samples{}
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

// Fill gives the dashboard's variables the values that select everything.
func Fill(expr string) string {
	return strings.NewReplacer("$job", "agent-sidecar", "$run", ".*", "$instance", ".*", "$drill", "true|false",
		"$__range", "1h", "$__interval", "10m", "$__rate_interval", "10m").Replace(expr)
}

// A Dashboard is what the tests need of the shipped one.
type Dashboard struct {
	Templating struct {
		List []struct{ Type, Name, Query string }
	}
	Panels []struct {
		Title   string
		Targets []struct {
			Expr     string
			Exemplar bool
		}
	}
}

// Shipped returns the path of a file under configs.
func Shipped(t *testing.T, name string) string {
	t.Helper()
	root, err := sidecartest.Root()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(root, "configs", name)
}

// ReadDashboard reads the shipped one.
func ReadDashboard(t *testing.T) (d Dashboard) {
	t.Helper()
	content, err := os.ReadFile(Shipped(t, "grafana/dashboard.json"))
	if err == nil {
		err = json.Unmarshal(content, &d)
	}
	if err != nil {
		t.Fatal(err)
	}
	return d
}
