package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/run"
	"agent-sidecar/recovery"
)

const (
	questionTimeout = 10 * time.Second
	// storeTries gives the store about two minutes.
	storeTries = 8
)

// A Client is the URL of a sidecar in another container, as a wrapper talks to it.
type Client string

// Supervise is [Server.Supervise].
func (c Client) Supervise(news run.News) (outlook Outlook, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), questionTimeout)
	defer cancel()
	question, _ := json.Marshal(news) // it holds nothing that can fail
	_, answer, err := c.post(ctx, superviseRoute, question)
	if err == nil {
		err = json.Unmarshal(answer, &outlook)
	}
	return outlook, err
}

// Origins maps each route's prefix to its server's origin. Without an answer they are unknown.
func (c Client) Origins(ctx context.Context) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	var body reply
	_, answer, _ := c.post(ctx, routesRoute, nil)
	_ = json.Unmarshal(answer, &body)
	return body.Routes
}

// AwaitStored says that the agent is done, and returns once its work is in the store. Its error is an [ErrUnsaved].
func (c Client) AwaitStored(ctx context.Context) error {
	for try := 1; ; try++ {
		_, _, _ = c.post(ctx, HooksRoute, []byte(`{"state":"done"}`)) // without it the checkpoint is only unclean
		status, answer, err := c.post(ctx, checkpointRoute+"?force=true", nil)
		switch {
		case gjson.GetBytes(answer, "partial").Bool():
			return fmt.Errorf("%w: some paths could not be read", ErrUnsaved)
		case err == nil:
			return nil
		case status == http.StatusConflict || try == storeTries:
			return fmt.Errorf("%w: %w", ErrUnsaved, err)
		}
		select {
		case <-time.After(recovery.Backoff(try, 0)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnsaved, err)
		}
	}
}

func (c Client) post(ctx context.Context, route string, body []byte) (status int, answer []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(c)+route, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(req) // never through a proxy
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	if answer, err = io.ReadAll(io.LimitReader(resp.Body, 1<<20)); resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status + ": " + gjson.GetBytes(answer, "error").Str)
	}
	return resp.StatusCode, answer, err
}
