package checkpoint

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A readQueue holds the snapshots that lie between Read and Upload.
type readQueue struct {
	mu sync.Mutex
	// waiting holds at most a clean snapshot and a newer unclean one.
	waiting []*snapshot
}

// push adds a snapshot, and returns those that it displaces.
func (q *readQueue) push(snap *snapshot) []*snapshot {
	q.mu.Lock()
	defer q.mu.Unlock()
	kept := 0
	if len(q.waiting) > 0 && q.waiting[0].generation.Clean && !snap.generation.Clean {
		kept = 1
	}
	displaced := slices.Clone(q.waiting[kept:])
	q.waiting = append(q.waiting[:kept], snap)
	return displaced
}

func (q *readQueue) oldest() *snapshot {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return nil
	}
	return q.waiting[0]
}

// remove reports whether snap was waiting.
func (q *readQueue) remove(snap *snapshot) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(other *snapshot) bool { return other == snap })
	return len(q.waiting) < before
}

// Read takes a snapshot of the workspace, and queues it for Upload in place of
// older ones. An unclean snapshot never displaces a clean one, since a starting
// pod would rather have that.
//
// Read does not use the network unless the spool fills up. If uploads are
// failing by then, it fails at once.
func (s *Saver) Read(ctx context.Context, opts ReadOptions) (ReadResult, error) {
	snap, err := s.capture(ctx, opts)
	if err != nil {
		return ReadResult{}, err
	}
	for _, older := range s.queue.push(snap) {
		s.release(older)
	}
	return snap.result, nil
}

// Pending reports whether a snapshot waits for Upload.
func (s *Saver) Pending() bool { return s.queue.oldest() != nil }

// Upload commits the oldest queued snapshot. It makes no generation if the
// newest has the same trees, unless only the snapshot is clean.
//
// After an error the snapshot stays queued, and what was uploaded is reused.
// But if stored data that it needs has vanished, it is dropped; so a failed
// attempt should be followed by a new Read.
func (s *Saver) Upload(ctx context.Context) (UploadResult, error) {
	snap := s.queue.oldest()
	if snap == nil {
		return UploadResult{}, errors.New("no snapshot waits to be uploaded")
	}
	result, err := s.commit(ctx, snap)
	if (err == nil || errors.Is(err, errStale)) && s.queue.remove(snap) {
		s.release(snap)
	}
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
