package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/proxy"
)

// story runs a subtest on a fake clock, where a ten-minute stall takes no time.
func story(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, test)
	})
}

// rig is an agent's client, a proxy, and a model at http://model. It must be made inside a story.
type rig struct {
	*network
	proxy     *proxy.Proxy
	client    *http.Client
	stopModel func()

	mu      sync.Mutex
	records []*record
}

func newRig(t *testing.T, model http.Handler, changes ...func(*proxy.Options)) *rig {
	t.Helper()
	r := &rig{network: &network{t: t, hosts: map[string]*listener{}}}
	opts := proxy.DefaultOptions()
	opts.Dial = r.dial
	opts.Routes = []proxy.Route{{Name: "test", Prefix: "/", Upstream: proxy.Upstream{URL: "http://model"}}}
	opts.Observer = r
	for _, change := range changes {
		change(&opts)
	}
	var err error
	if r.proxy, err = proxy.New(opts); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.proxy.Close()
		if held := r.proxy.Status().BufferedBytes; held != 0 {
			t.Errorf("%d bytes are still counted as buffered", held)
		}
		time.Sleep(time.Minute) // a goroutine that outlives this fails the story
	})
	r.stopModel = r.serve("model", model)
	r.serve("sidecar", r.proxy)
	r.client = &http.Client{
		Transport:     &http.Transport{DialContext: r.dial, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return r
}

// reply is what the agent got.
type reply struct {
	status int
	header http.Header
	body   string
	broken error // the connection was aborted
	*record
	fakeagent.Answer
	err error // from the protocol's reader
}

// open sends a request and returns at its headers. Header holds names and values in turn.
func (r *rig) open(ctx context.Context, method, path, body string, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://sidecar"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return r.client.Do(req)
}

// do sends a request and reads all of its answer.
func (r *rig) do(method, path, body string, header ...string) reply {
	r.t.Helper()
	resp, err := r.open(r.t.Context(), method, path, body, header...)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	return reply{status: resp.StatusCode, header: resp.Header, body: string(content), broken: err, record: r.last()}
}

// post sends a body of the test's own, and reads the answer as the protocol's agent would.
func (r *rig) post(p fakeagent.Protocol, body string, header ...string) reply {
	r.t.Helper()
	got := r.do(http.MethodPost, p.Path, body, header...)
	if got.status == http.StatusOK {
		got.Answer, got.err = p.Read(got.body)
	} else {
		got.err = fmt.Errorf("status %d: %s", got.status, got.body)
	}
	return got
}

// ask sends the protocol's plain streaming request.
func (r *rig) ask(p fakeagent.Protocol, header ...string) reply {
	r.t.Helper()
	return r.post(p, p.Request("Why is the invoice wrong?"), header...)
}

// record is all that the proxy reported about one request.
type record struct {
	request   proxy.Request
	attempts  []proxy.Attempt
	decisions []proxy.Decision
	waits     []proxy.Wait
	progress  int
	result    proxy.Result
}

func (r *rig) Begin(req proxy.Request) proxy.Recorder {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, &record{request: req})
	return r.records[len(r.records)-1]
}

// last returns the newest request's record, once the proxy has nothing left to do.
func (r *rig) last() *record {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.records) == 0 {
		return nil
	}
	return r.records[len(r.records)-1]
}

func (r *record) TraceID() string           { return "trace" }
func (r *record) Sending(proxy.Attempt)     {}
func (r *record) Progressed(proxy.Attempt)  { r.progress++ }
func (r *record) Attempted(a proxy.Attempt) { r.attempts = append(r.attempts, a) }
func (r *record) Decided(d proxy.Decision)  { r.decisions = append(r.decisions, d) }
func (r *record) Waited(w proxy.Wait)       { r.waits = append(r.waits, w) }
func (r *record) Ended(res proxy.Result)    { r.result = res }

// decided tells the decisions in short, such as "reset:resume, overloaded:none/budget_exhausted".
func (r *record) decided() string {
	var all []string
	for _, d := range r.decisions {
		all = append(all, strings.TrimRight(fmt.Sprintf("%s:%s/%s/%s", d.Failure.Cause, d.Action, d.Reason, d.Obstacle), "/"))
	}
	return strings.Join(all, ", ")
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s lacks %q:\n%.2000s", what, want, got)
	}
}

// whole checks that the agent got one valid answer with this text, and these calls as name(arguments).
func whole(t *testing.T, got reply, text string, calls ...string) {
	t.Helper()
	if got.err != nil || got.broken != nil {
		t.Fatalf("no whole answer: %v, %v\ndecisions: %s\n%s", got.err, got.broken, got.decided(), got.body)
	}
	equal(t, "text", got.Text, text)
	var made []string
	for _, call := range got.Calls {
		made = append(made, call.Name+"("+call.Arguments+")")
	}
	equal(t, "tool calls", made, calls)
}

// watch starts a request, and returns a function that gives what has arrived so far.
func (r *rig) watch(p fakeagent.Protocol) func() string {
	var seen strings.Builder
	go func() {
		if resp, err := r.open(r.t.Context(), http.MethodPost, p.Path, p.Request("hi")); err == nil {
			defer resp.Body.Close()
			buf := make([]byte, 4096)
			for err == nil {
				var n int
				n, err = resp.Body.Read(buf)
				r.mu.Lock()
				seen.Write(buf[:n])
				r.mu.Unlock()
			}
		}
	}()
	return func() string {
		synctest.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		return seen.String()
	}
}

// gate is a proxy.Gate for one request at a time.
type gate struct {
	delay           time.Duration
	refusal, closed error
	entered         func(proxy.Arrival)
	released        []proxy.ToolCall
	texts, done     int
}

func (g *gate) Enter(a proxy.Arrival) (proxy.Step, error) {
	if g.entered != nil {
		g.entered(a)
	}
	return g, g.refusal
}

func (g *gate) Release(_ context.Context, calls []proxy.ToolCall) error {
	time.Sleep(g.delay)
	g.released = append(g.released, calls...)
	return g.closed
}

func (g *gate) ReleaseText(context.Context) error {
	time.Sleep(g.delay)
	g.texts++
	return g.closed
}

func (g *gate) Done(proxy.Result) { g.done++ }
