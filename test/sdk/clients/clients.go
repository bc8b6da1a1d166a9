// Package clients makes one kind of model call with each official SDK, and reports them all alike.
package clients

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"testing"
)

// Call is one use of an SDK.
type Call struct {
	API string `json:"api"`
	// URL may be empty for a program's Bedrock clients, which then take it from the environment.
	URL    string `json:"url"`
	Prompt string `json:"prompt"`
	Settings
}

// Settings are a client's own.
type Settings struct {
	Retries int `json:"retries"`
	// Timeout is in seconds, and 0 is the SDK's default. Each SDK has its own idea of what it
	// covers. AWS's do not state theirs to the server, and keep their defaults.
	Timeout int  `json:"timeout"`
	Unary   bool `json:"unary"`
}

// Result is what an SDK made of a call.
type Result struct {
	Reasoning, Text string
	Calls           []string // their arguments
	Finish          string

	Error     string // the SDK's class for it, if the call failed
	Status    int
	RequestID string
	Message   string
}

// line is what a program prints for a call.
type line struct {
	Prompt string
	Result
}

// Serve does with the Go SDKs what ask.mjs and ask.py do.
func Serve(calls io.Reader, results *os.File) {
	for lines := json.NewDecoder(calls); ; {
		var c Call
		if lines.Decode(&c) != nil {
			return
		}
		go func() {
			_ = json.NewEncoder(results).Encode(line{c.Prompt, Go[c.API](context.Background(), http.DefaultClient, c)}) // one write
		}()
	}
}

// Start runs a command that ends in ask.mjs, ask.py or [Serve] until the test ends.
// It returns a function that has it make a call.
func Start(t *testing.T, cmd *exec.Cmd) func(Call) Result {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}

	var mu sync.Mutex
	waiting, exited := map[string]chan Result{}, make(chan struct{})
	t.Cleanup(func() {
		_ = stdin.Close()
		<-exited
	})
	go func() {
		defer close(exited)
		for lines := json.NewDecoder(stdout); ; {
			var line line
			if lines.Decode(&line) != nil {
				_ = cmd.Process.Kill()
				_ = cmd.Wait()
				return
			}
			mu.Lock()
			waiting[line.Prompt] <- line.Result
			mu.Unlock()
		}
	}()
	return func(c Call) Result {
		answered := make(chan Result, 1)
		mu.Lock()
		waiting[c.Prompt] = answered
		mu.Unlock()
		_ = json.NewEncoder(stdin).Encode(c) // one write; it fails only if the program has gone
		select {
		case r := <-answered:
			return r
		case <-exited:
			t.Errorf("%s has exited", cmd)
			return Result{}
		}
	}
}
