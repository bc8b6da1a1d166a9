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

// A Transcription says whether an agent's transcript holds the results that it has sent.
type Transcription int

// The answers.
const (
	NotWritten Transcription = iota // or not where it could be seen
	Written
	NoTranscript
)

// Transcripts are those of an agent that run or wrap has started.
type Transcripts interface {
	// Save brings the conversation directory up to date.
	Save(Sessions) error
	// AwaitResults waits until ctx ends for the results of these calls.
	AwaitResults(ctx context.Context, calls []string) Transcription
}

// A question asks for a copy, or with Within for the results of Calls.
type question struct {
	Sessions
	Calls  []string      `json:"calls,omitempty"`
	Within time.Duration `json:"within_ns,omitempty"`
}

// Wrapper returns the transcripts of the agent's wrapper, if one is running. In a pod only that can see the agent's home.
func (d AgentDir) Wrapper() Transcripts { return wrapperSocket(filepath.Join(string(d), socketName)) }

type wrapperSocket string

func (s wrapperSocket) exists() bool {
	// A link could lead to a socket that only the sidecar can reach.
	info, err := os.Lstat(string(s))
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

func (s wrapperSocket) Save(seen Sessions) error {
	if !s.exists() {
		return nil
	}
	copied, err := ask[bool](context.Background(), s, question{Sessions: seen})
	if errors.Is(err, syscall.ECONNREFUSED) {
		return errors.New("the wrapper was killed")
	} else if !copied {
		return errors.New("the wrapper failed or did not answer; see the agent's output")
	}
	return nil
}

func (s wrapperSocket) AwaitResults(ctx context.Context, calls []string) Transcription {
	if !s.exists() {
		return NoTranscript
	}
	deadline, _ := ctx.Deadline()
	written, _ := ask[Transcription](ctx, s, question{Calls: calls, Within: max(time.Until(deadline), 1)}) // the copy reports a failure
	return written
}

func ask[A bool | Transcription](ctx context.Context, s wrapperSocket, q question) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, wrapperTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", string(s))
	if err != nil {
		return answer, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = json.NewEncoder(conn).Encode(q); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, 64)).Decode(&answer)
	}
	return answer, err
}

// ServeWrapper answers for [AgentDir.Wrapper] until it is closed. copied is given the result of each copy.
func (d AgentDir) ServeWrapper(own Transcripts, copied func(error) (ok bool)) (io.Closer, error) {
	path := filepath.Join(string(d), socketName)
	_ = os.Remove(path) // a killed wrapper's
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("listen for the sidecar: %w", err)
	}
	answer := func(conn net.Conn) {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(wrapperTimeout))
		var q question
		if json.NewDecoder(conn).Decode(&q) != nil {
			return
		}
		if q.Within > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), q.Within)
			defer cancel()
			_ = json.NewEncoder(conn).Encode(own.AwaitResults(ctx, q.Calls)) // without an answer the sidecar waits on
			return
		}
		_ = json.NewEncoder(conn).Encode(copied(own.Save(q.Sessions))) // the sidecar reports a lost answer
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(conn)
		}
	}()
	return listener, nil
}
