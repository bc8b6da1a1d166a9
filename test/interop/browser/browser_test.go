//go:build interop

package browser_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/sidecartest"
)

// A tab is a page in a headless Chromium, driven by the DevTools protocol over a pipe.
type tab struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// requests are the URLs that the page asked for, and problems its errors, those of its security policy included.
	requests, problems []string
}

type params map[string]any

func newTab(t *testing.T) *tab {
	t.Helper()
	theirIn, commands, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	replies, theirOut, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	// Chromium's sandbox does not start as root, or in most containers.
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--disable-component-update",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir="+home)
	cmd.Env, cmd.ExtraFiles = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}, []*os.File{theirIn, theirOut}
	// Wait then lasts until its helper processes have gone too, and no longer write to home.
	cmd.Stderr, cmd.WaitDelay = new(strings.Builder), sidecartest.Patience
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		commands.Close() // which makes it exit
		stuck := time.AfterFunc(sidecartest.Patience, func() { _ = cmd.Process.Kill() })
		defer stuck.Stop()
		_ = cmd.Wait()
		replies.Close()
	})

	b := &tab{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", params{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", params{"targetId": target, "flatten": true}).Get("sessionId").Str
	for _, domain := range []string{"Page", "Runtime", "Network", "Log"} {
		b.call(domain+".enable", nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	b.resize(1240, 900)
	return b
}

func (b *tab) call(method string, p params) gjson.Result {
	b.t.Helper()
	b.lastID++
	message, _ := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.lastID, method, p, b.session})
	if _, err := b.commands.Write(append(message, 0)); err != nil {
		b.t.Fatal(err)
	}
	reply := b.await(func(m gjson.Result) bool { return m.Get("id").Int() == int64(b.lastID) })
	if problem := reply.Get("error").Raw + reply.Get("result.exceptionDetails").Raw; problem != "" {
		b.t.Fatalf("%s: %s", method, problem)
	}
	return reply.Get("result")
}

func (b *tab) await(wanted func(gjson.Result) bool) gjson.Result {
	b.t.Helper()
	for {
		_ = b.pipe.SetReadDeadline(time.Now().Add(sidecartest.Patience))
		text, err := b.replies.ReadString(0)
		if err != nil {
			b.t.Fatal("chromium: ", err)
		}
		message := gjson.Parse(text)
		switch message.Get("method").Str {
		case "Network.requestWillBeSent":
			b.requests = append(b.requests, message.Get("params.request.url").Str)
		case "Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening":
			// Reading the canvas back, as a test does, earns advice on speed.
			if message.Get("params.entry.source").Str != "rendering" {
				b.problems = append(b.problems, message.Get("params").Raw)
			}
		}
		if wanted(message) {
			return message
		}
	}
}

// open loads a file, and checks at the end of the test that it asked for nothing else.
func (b *tab) open(file string) {
	b.t.Helper()
	b.call("Page.navigate", params{"url": "file://" + file})
	b.await(func(m gjson.Result) bool { return m.Get("method").Str == "Page.loadEventFired" })
	b.t.Cleanup(func() {
		b.call("Page.getFrameTree", nil) // to collect the last events
		for _, url := range b.requests {
			if !strings.HasPrefix(url, "data:") && !strings.HasPrefix(file, strings.TrimPrefix(url, "file://")) {
				b.t.Errorf("the page asked for %s", url)
			}
		}
		if len(b.problems) > 0 {
			b.t.Errorf("the page had errors: %s", b.problems)
		}
	})
}

// eval returns the value of an expression, once the page has been drawn.
func (b *tab) eval(expression string) gjson.Result {
	b.t.Helper()
	drawn := "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
	return b.call("Runtime.evaluate", params{"expression": drawn + ".then(() => " + expression + ")", "awaitPromise": true, "returnByValue": true}).Get("result.value")
}

func (b *tab) want(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression).String(); !strings.Contains(got, want) {
		b.t.Errorf("%s is %.500q, which lacks %q", expression, got, want)
	}
}

// press presses named keys, and types any other text.
func (b *tab) press(keys ...string) {
	b.t.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
	for _, key := range keys {
		event := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": codes[key]}
		switch {
		case key == "Enter":
			event["text"] = "\r"
		case len(key) == 1:
			event["text"] = key
		case codes[key] == 0:
			b.call("Input.insertText", params{"text": key})
			continue
		}
		b.call("Input.dispatchKeyEvent", event)
		b.call("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key})
	}
}

func (b *tab) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false})
}

func (b *tab) prefer(scheme string) {
	b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
}
