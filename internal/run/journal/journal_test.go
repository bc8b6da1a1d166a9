package journal

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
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

func (s *memoryStore) JournalTail(context.Context) ([]checkpoint.JournalID, error) {
	return s.ids[max(len(s.ids)-rollUp, 0):], nil
}

func (s *memoryStore) ReadJournal(_ context.Context, id checkpoint.JournalID) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reads++; s.objects[id] == nil {
		return nil, checkpoint.ErrDamaged
	}
	return s.objects[id], nil
}

// steps is a fold whose entries are numbers, and whose state is the last of them.
type steps struct {
	got []int
	gap bool
}

func (s *steps) Entry(_ uint64, step int) { s.got = append(s.got, step) }
func (s *steps) Gap()                     { s.gap = true }
func (*steps) Summary([]byte)             {}

func number(n int) []byte { return []byte(strconv.Itoa(n)) }

// writeSteps writes one object for each step.
func writeSteps(t *testing.T, s *memoryStore, n int) {
	var w *Writer
	w = NewWriter(s, func() ([]byte, int) { n := w.Added(); return number(n), n }, func(error) {})
	for step := 1; step <= n; step++ {
		w.Add(number(step), 0)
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
	var want []int
	for step := 1; step <= n; step++ {
		if !slices.Contains(lost, step) {
			want = append(want, step)
		}
	}
	var read steps
	err := Read(t.Context(), s, &read)
	if diff := cmp.Diff(want, read.got); diff != "" || read.gap == wantWhole || err != nil {
		t.Errorf("gap: %v, error: %v, steps (-want +got):\n%s", read.gap, err, diff)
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
		w := NewWriter(s, nil, func(error) { failures++ })
		wait := func(step int) (time.Duration, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			start := time.Now()
			w.Add(number(step), 0)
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

// A new pod's first write comes last, and has no summary.
func TestTheTailFetchesNothingBeforeItsSummary(t *testing.T) {
	for n := rollUp + 1; n <= rollUp+summaryEvery; n++ {
		s := new(memoryStore)
		writeSteps(t, s, n)
		err := ReadTail(t.Context(), s, new(steps), func(summary []byte) bool { return string(summary) != strconv.Itoa(n) })
		if err != nil || s.reads != 1+n-rollUp {
			t.Errorf("%d of %d objects were read: %v", s.reads, n, err)
		}
	}
}

func TestTheTailBeginsAtTheNewestSummaryThatCanBeUsed(t *testing.T) {
	const n = 3*rollUp + 3
	for name, c := range map[string]struct{ usable, from int }{
		"the newest":  {n, 3 * rollUp},
		"an older":    {3*rollUp - 1, 3*rollUp - summaryEvery},
		"none of all": {0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := new(memoryStore)
			writeSteps(t, s, n)
			var read steps
			var from int
			err := ReadTail(t.Context(), s, &read, func(summary []byte) bool {
				if last, _ := strconv.Atoi(string(summary)); last <= c.usable {
					from = last
				}
				return from != 0
			})
			if err != nil || from != c.from || read.gap || len(read.got) != n-from || read.got[0] != from+1 {
				t.Errorf("from the summary after %d it read %+v: %v", from, read, err)
			}
		})
	}
}

// unlisted is a store that must not be listed whole.
type unlisted struct{ *memoryStore }

func (unlisted) ListJournal(context.Context) ([]checkpoint.JournalID, error) {
	return nil, errors.New("listed whole")
}

func TestTheOpeningOfALongJournalCostsOneObject(t *testing.T) {
	s := new(memoryStore)
	writeSteps(t, s, 3*rollUp)
	if first, err := NewestOpening[int](t.Context(), unlisted{s}); err != nil || *first != 1 || s.reads != 1 {
		t.Errorf("got %v, %v, from %d objects", first, err, s.reads)
	}
	// Its first write failed.
	s = &memoryStore{seq: 1}
	writeSteps(t, s, 2)
	if first, err := NewestOpening[int](t.Context(), s); err != nil || first == nil || *first != 1 {
		t.Errorf("got %v, %v", first, err)
	}
}
