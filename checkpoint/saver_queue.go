package checkpoint

import (
	"context"
	"errors"
	"time"
)

// Read takes a snapshot of the workspace, and queues it for Upload in place of
// older ones. It never displaces one that a starting pod would rather have.
//
// Read does not use the network unless the spool fills up. If uploads are
// failing by then, it fails at once.
func (s *Saver) Read(ctx context.Context, opts ReadOptions) (ReadResult, error) {
	snap, err := s.capture(ctx, opts)
	if err != nil {
		return ReadResult{}, err
	}
	s.changeQueue(func() []*queued { return s.queue.push(&queued{snap: snap}) })
	return snap.result, nil
}

// changeQueue calls change under the queue's lock, and releases what it returns.
func (s *Saver) changeQueue(change func() (dropped []*queued)) {
	s.queueMu.Lock()
	dropped := change()
	s.queueMu.Unlock()
	for _, q := range dropped {
		s.release(q.snap)
	}
}

// Pending reports whether a snapshot waits for Upload.
func (s *Saver) Pending() bool {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	return len(s.queue.items) > 0
}

// Upload commits the oldest queued snapshot. It makes no generation if the
// newest has the same trees, unless the snapshot is cleaner or names other steps.
//
// After an error the snapshot stays queued, and what was uploaded is reused.
// But if stored data that it needs has vanished, it is dropped; so a failed
// attempt should be followed by a new Read.
func (s *Saver) Upload(ctx context.Context) (UploadResult, error) {
	s.uploadMu.Lock()
	defer s.uploadMu.Unlock()
	if !s.Pending() {
		return UploadResult{}, errors.New("no snapshot waits to be uploaded")
	}
	s.queueMu.Lock()
	q := s.queue.take()
	s.queueMu.Unlock()
	result, err := s.commit(ctx, q.snap)
	s.changeQueue(func() []*queued {
		if err != nil && !errors.Is(err, errStale) {
			_, replaced := s.queue.putBack(time.Now())
			return replaced
		}
		s.queue.pop()
		return []*queued{q}
	})
	return result, err
}

// Save reads the workspace and commits it, uploading as it reads. It is for a
// program that saves once; no other call on s may be running.
func (s *Saver) Save(ctx context.Context, opts ReadOptions) (read ReadResult, uploaded UploadResult, err error) {
	opts.direct = true
	// Data that vanishes from the store meanwhile is read again, once.
	for try := 0; try == 0 || (try == 1 && errors.Is(err, errStale)); try++ {
		read, err = s.Read(ctx, opts)
		for err == nil && s.Pending() {
			uploaded, err = s.Upload(ctx)
		}
	}
	return read, uploaded, err
}
