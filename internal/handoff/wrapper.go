package handoff

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	conversationName = "conversation"
	socketName       = "wrapper.sock"
	// wrapperTimeout bounds one copy of the transcripts.
	wrapperTimeout = 10 * time.Second
)

// AgentDir is the part of a state directory that the agent sees.
type AgentDir string

// AgentDirOf returns that of a state directory.
func AgentDirOf(stateDir string) AgentDir { return AgentDir(filepath.Join(stateDir, agentDir)) }

// FindAgentDir returns this program's directory if [InstallWrapper] put it there, and else the usual mount point.
func FindAgentDir() AgentDir {
	self, _ := os.Executable()
	dir := AgentDir(filepath.Dir(self))
	if _, err := os.Stat(dir.StartFile()); err != nil {
		return "/var/lib/sidecar/agent"
	}
	return dir
}

// InstallWrapper copies this program into the agent's directory, as "sidecar". A copy that is running is replaced.
func InstallWrapper(stateDir string) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	if err := os.MkdirAll(string(AgentDirOf(stateDir)), 0o755); err != nil {
		return err
	}
	return replaceIn(stateDir, filepath.Join(agentDir, "sidecar"), self, 0o755)
}

// Conversation returns the directory that is saved with the workspace, and restored with it.
func (d AgentDir) Conversation() string { return filepath.Join(string(d), conversationName) }

// StartFile returns the file that says how the pod began.
func (d AgentDir) StartFile() string { return filepath.Join(string(d), startName) }

// StartedFile returns the file whose presence says that an agent has been given that start.
func (d AgentDir) StartedFile() string { return filepath.Join(string(d), startedName) }

// MarksFile returns the file in which the wrapper tells of the agent's secrets, without giving them away.
func (d AgentDir) MarksFile() string { return filepath.Join(string(d), "secret-marks") }

// Sessions is what requests have said of the agent's conversations, since the sidecar started.
type Sessions struct {
	// Requests counts those for the agent's work.
	Requests int `json:"requests"`
	// IDs are the sessions that were named, the first first, and Last is the latest request's.
	IDs       []string `json:"ids"`
	Last      string   `json:"last"`
	Subagents []string `json:"subagents"`
}

// AskWrapper has the agent's wrapper, if one is running, bring the conversation directory up to date.
func (d *StateDir) AskWrapper(ctx context.Context, seen Sessions) error {
	path := filepath.Join(d.path, agentDir, socketName)
	// A link could lead to a socket that only the sidecar can reach.
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil // there is no wrapper
	}
	ctx, cancel := context.WithTimeout(ctx, wrapperTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return errors.New("the wrapper was killed")
	} else if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(seen); err != nil {
		return err
	}
	var copied bool
	if err := json.NewDecoder(io.LimitReader(conn, 64)).Decode(&copied); err != nil || !copied {
		return errors.New("the wrapper failed or did not answer; see the agent's output")
	}
	return nil
}

// ServeWrapper answers [StateDir.AskWrapper] until it is closed.
func (d AgentDir) ServeWrapper(copyTranscripts func(Sessions) (ok bool)) (io.Closer, error) {
	path := filepath.Join(string(d), socketName)
	_ = os.Remove(path) // a killed wrapper's
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("listen for the sidecar: %w", err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.SetDeadline(time.Now().Add(wrapperTimeout))
			var seen Sessions
			if json.NewDecoder(conn).Decode(&seen) == nil {
				_ = json.NewEncoder(conn).Encode(copyTranscripts(seen)) // the sidecar reports a lost answer
			}
			_ = conn.Close()
		}
	}()
	return listener, nil
}
