package launch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/handoff"
	"agent-sidecar/recovery"
)

// usedName holds the start that an agent has been given already.
const usedName = "wrapper.started"

// PodStart is what the sidecar has left for the agent's entry point.
type PodStart struct {
	Beginning
	// Saves is false if the sidecar takes no checkpoints, or its directory is not mounted.
	Saves bool
	// Variables are those of start.env.
	Variables []string

	usedFile string
	identity []byte
}

// ReadPodStart reads how the pod began, and whether the agent has run in it before.
func ReadPodStart(dir handoff.AgentDir) (PodStart, error) {
	content, err := os.ReadFile(dir.StartFile())
	if errors.Is(err, fs.ErrNotExist) {
		return PodStart{}, nil
	} else if err != nil {
		return PodStart{}, err
	}
	s := PodStart{Saves: true, usedFile: filepath.Join(string(dir), usedName)}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch {
		case name == "SIDECAR_RESTORED" && value == "true":
			s.Origin = Restored
		case name == "SIDECAR_CONVERSATION" && value != "":
			value = filepath.Join(string(dir), filepath.Base(strings.Trim(value, "'")))
		case name == "SIDECAR_RESUME_NOTE" && value != "":
			// The directory may be mounted at another path than the sidecar's.
			value = filepath.Join(string(dir), filepath.Base(strings.Trim(value, "'")))
			note, err := os.ReadFile(value)
			if err != nil {
				return s, fmt.Errorf("read the resume note: %w", err)
			}
			s.Note = string(note)
		}
		s.Variables = append(s.Variables, name+"="+value)
	}
	s.identity = []byte(string(content) + s.Note)
	if used, _ := os.ReadFile(s.usedFile); bytes.Equal(used, s.identity) {
		s.Origin = Restarted
		s.Note = "Your process was restarted. The files are as you left them. If a tool call was running, it may have taken effect in part or in full: check before you repeat it."
	}
	return s, nil
}

// MarkUsed makes the next start in this pod a restart.
func (s PodStart) MarkUsed() {
	_ = os.WriteFile(s.usedFile, s.identity, 0o600) // without it the same start is only made again
}

// storeTries gives the store about two minutes.
const storeTries = 8

// AwaitStored tells the sidecar at url that the agent is done, and returns once its work is in the store.
func AwaitStored(url string, stop <-chan struct{}) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	for try := 1; ; try++ {
		_, _ = post(ctx, url+HooksPath, `{"state":"done"}`) // without it the checkpoint is only unclean
		status, err := post(ctx, url+"/_sidecar/checkpoint?force=true", "")
		if err == nil || status == http.StatusConflict || try == storeTries {
			return err
		}
		select {
		case <-time.After(recovery.Backoff(try, 0)):
		case <-ctx.Done():
			return err
		}
	}
}

// Exchange posts a question to the sidecar, and reads its answer, both as JSON.
func Exchange[Q, A any](url string, question Q, answer *A) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second} // never through a proxy
	resp, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}

func post(ctx context.Context, url, body string) (status int, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(req) // never through a proxy
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	switch {
	case resp.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s: %s", resp.Status, gjson.GetBytes(reply, "error").Str)
	case gjson.GetBytes(reply, "partial").Bool():
		return http.StatusConflict, errors.New("some paths could not be read")
	}
	return resp.StatusCode, err
}

// FindAgentDir returns this program's directory if [Install] put it there, and else the usual mount point.
func FindAgentDir() handoff.AgentDir {
	self, _ := os.Executable()
	dir := handoff.AgentDir(filepath.Dir(self))
	if _, err := os.Stat(dir.StartFile()); err != nil {
		return "/var/lib/sidecar/agent"
	}
	return dir
}

// Install copies this program into the agent's directory, as "sidecar".
func Install(agentDir handoff.AgentDir) error {
	dir := string(agentDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	// A copy that is running cannot be written to, but can be replaced.
	to, err := os.CreateTemp(dir, "sidecar")
	if err != nil {
		return err
	}
	defer os.Remove(to.Name())
	_, err = io.Copy(to, from)
	if err := errors.Join(err, to.Chmod(0o755), to.Close()); err != nil {
		return err
	}
	return os.Rename(to.Name(), filepath.Join(dir, "sidecar"))
}
