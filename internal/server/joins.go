package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/proxy"
)

const (
	// joinSaveWait is how long the end of a joined answer waits for the store.
	joinSaveWait = 2 * time.Second
	joinRetry    = 10 * time.Second
)

// storedJoins keeps the proxy's joined responses with the run, so that the next pod knows them.
type storedJoins struct {
	proxy.Joins
	run *checkpoint.Run
	log *slog.Logger
	// life ends with close.
	life  context.Context
	close context.CancelFunc
}

func newStoredJoins(run *checkpoint.Run, log *slog.Logger) *storedJoins {
	j := &storedJoins{run: run, log: log}
	j.life, j.close = context.WithCancel(context.Background())
	j.Save = func(record []byte) {
		ctx, cancel := context.WithTimeout(j.life, joinSaveWait)
		defer cancel()
		j.insist(ctx, func(ctx context.Context) error { return run.Attach(ctx, record) })
	}
	return j
}

// load reads what earlier processes saved.
func (j *storedJoins) load(ctx context.Context) {
	j.insist(ctx, func(ctx context.Context) error {
		records, err := j.run.Attachments(ctx)
		for _, record := range records {
			if j.Add(record) != nil {
				err = errors.Join(err, checkpoint.ErrDamaged)
			}
		}
		return err
	})
}

// insist tries once within ctx, and then in the background for as long as the store fails.
func (j *storedJoins) insist(ctx context.Context, try func(context.Context) error) {
	settled := func(err error) bool {
		return err == nil || errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, checkpoint.ErrInvalid)
	}
	err := try(ctx)
	if err != nil {
		j.log.Warn("joined responses are not in step with the store; a request that names one may be refused", "error", err.Error())
	}
	go func() {
		for !settled(err) {
			select {
			case <-time.After(joinRetry):
				err = try(j.life)
			case <-j.life.Done():
				return
			}
		}
	}()
}
