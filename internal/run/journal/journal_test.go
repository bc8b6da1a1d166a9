package journal

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
)

// memoryStore numbers objects as a store does: a failed write uses up its number.
type memoryStore struct {
	mu      sync.Mutex
	seq     uint64
	ids     []checkpoint.JournalID
	objects map[checkpoint.JournalID][]byte
	reads   int
	// fate decides how a write goes.
	fate func(context.Context) (lands bool, err error)
}

func (s *memoryStore) AppendJournal(ctx context.Context, data []byte) (checkpoint.JournalID, error) {
	lands, err := true, error(nil)
	if s.fate != nil {
		lands, err = s.fate(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seq++
	id := checkpoint.JournalID{Claim: 1, Seq: s.seq}
	if s.objects == nil {
		s.objects = map[checkpoint.JournalID][]byte{}
	}
	if lands {
		s.ids, s.objects[id] = append(s.ids, id), data
	}
	return id, err
}

func (s *memoryStore) ListJournal(context.Context) ([]checkpoint.JournalID, error) { return s.ids, nil }

func (s *memoryStore) ReadJournal(_ context.Context, id checkpoint.JournalID) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reads++; s.objects[id] == nil {
		return nil, checkpoint.ErrDamaged
	}
	return s.objects[id], nil
}

func release(step int) Entry { return Entry{Time: time.Now(), Release: &Release{Step: step}} }

// writeSteps writes one object for each step.
func writeSteps(t *testing.T, s *memoryStore, n int) {
	w := NewWriter(s, "w", func(error) {})
	for step := 1; step <= n; step++ {
		w.Add(release(step))
		if w.Sync(t.Context()) != nil {
			time.Sleep(time.Second)
		}
	}
	if err := w.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func wantSteps(t *testing.T, s *memoryStore, wantWhole bool, n int, lost ...int) {
	t.Helper()
	var got, want []int
	for step := 1; step <= n; step++ {
		if !slices.Contains(lost, step) {
			want = append(want, step)
		}
	}
	whole, err := Read(t.Context(), s, func(e Entry) { got = append(got, e.Release.Step) })
	if diff := cmp.Diff(want, got); diff != "" || whole != wantWhole || err != nil {
		t.Errorf("whole: %v, error: %v, steps (-want +got):\n%s", whole, err, diff)
	}
}

func TestEveryEntryIsReadOnceWhateverBecameOfItsWrites(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := &memoryStore{fate: func(context.Context) (bool, error) {
				if random.IntN(5) == 0 {
					return random.IntN(2) == 0, errors.New("no reply")
				}
				return true, nil
			}}
			writeSteps(t, s, 400)
			wantSteps(t, s, true, 400)
		})
	}
}

func TestALongJournalIsReadWithFewRequests(t *testing.T) {
	s := new(memoryStore)
	writeSteps(t, s, 50*rollUp+3)
	if wantSteps(t, s, true, 50*rollUp+3); s.reads != 53 {
		t.Errorf("%d objects were read, want 50 roll-ups and the 3 after them", s.reads)
	}
}

func TestDamageCostsOnlyWhatNoOtherObjectRepeats(t *testing.T) {
	const n = 2*rollUp + 10
	for _, c := range []struct {
		name  string
		harm  func(*memoryStore)
		whole bool
		lost  []int
	}{
		{"an object that is rolled up", func(s *memoryStore) { s.objects[s.ids[4]] = nil }, true, nil},
		{"a roll-up", func(s *memoryStore) { s.objects[s.ids[rollUp-1]] = nil }, false, []int{rollUp}},
		{"the last object", func(s *memoryStore) { s.objects[s.ids[n-1]] = []byte("junk") }, false, []int{n}},
		{"an object that is gone", func(s *memoryStore) { s.ids = slices.Delete(s.ids, n-3, n-2) }, false, []int{n - 2}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := new(memoryStore)
			writeSteps(t, s, n)
			c.harm(s)
			wantSteps(t, s, c.whole, n, c.lost...)
		})
	}
}

func TestNobodyWaitsTwiceForAStoreThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended := time.Now().Add(time.Minute)
		s := &memoryStore{fate: func(ctx context.Context) (bool, error) {
			if time.Now().After(mended) {
				return true, nil
			}
			<-ctx.Done()
			return false, ctx.Err()
		}}
		failures := 0
		w := NewWriter(s, "w", func(error) { failures++ })
		wait := func(step int) (time.Duration, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			start := time.Now()
			w.Add(release(step))
			err := w.Sync(ctx)
			return time.Since(start), err
		}
		for step, want := range []time.Duration{500 * time.Millisecond, 0, 0} {
			if took, err := wait(step + 1); took != want || err == nil {
				t.Errorf("step %d waited %v with error %v, want %v and an error", step+1, took, err, want)
			}
			time.Sleep(10 * time.Second)
		}
		time.Sleep(2 * time.Minute)
		if _, err := wait(4); err != nil || failures != 1 {
			t.Errorf("after the outage: %v, and %d failures were reported", err, failures)
		}
		wantSteps(t, s, true, 4)
		_ = w.Close(t.Context())
	})
}

func TestAFencedWriterStops(t *testing.T) {
	w := NewWriter(&memoryStore{fate: func(context.Context) (bool, error) { return false, checkpoint.ErrFenced }}, "w", func(err error) { t.Error(err) })
	w.Add(release(1))
	if err := w.Close(t.Context()); !errors.Is(err, checkpoint.ErrFenced) {
		t.Errorf("got %v", err)
	}
}
