//go:build linux

package soak_test

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
)

// outcomeCounts counts outcomes, to show that the soak reached what it is meant to.
type outcomeCounts struct {
	mu          sync.Mutex
	byOutcome   map[outcome]int
	recoveredIn map[string]int // by protocol
	joinedAfter map[sequel]int // by the last continuation
	wholeWith   map[ending]int
	imperfect   int // continuations
	joinedBytes int // of stored responses
}

func newOutcomeCounts() *outcomeCounts {
	return &outcomeCounts{byOutcome: map[outcome]int{}, recoveredIn: map[string]int{}, joinedAfter: map[sequel]int{}, wholeWith: map[ending]int{}}
}

func (y *outcomeCounts) add(c testCase, played play, result outcome) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.byOutcome[result]++
	y.imperfect += played.imperfect
	if result == whole || result == recovered {
		y.wholeWith[c.ending]++
	}
	if result != recovered {
		return
	}
	if y.recoveredIn[c.protocol.Name]++; played.last != "" {
		y.joinedAfter[played.last]++
	}
	if c.protocol.Name == storedName && played.last != "" {
		y.joinedBytes += len(c.text)
	}
}

func (y *outcomeCounts) check(t *testing.T) {
	t.Helper()
	for _, result := range []outcome{whole, recovered, failed, hungUp} {
		if y.byOutcome[result] == 0 {
			t.Errorf("no request ended as %q: the soak is too small", result)
		}
	}
	if len(y.recoveredIn) != len(protocols) {
		t.Errorf("answers were recovered only in %v", slices.Sorted(maps.Keys(y.recoveredIn)))
	}
	if y.imperfect == 0 || len(y.joinedAfter) < 2 || len(y.wholeWith) < 2 {
		t.Errorf("the model was too well behaved: %v", y)
	}
}

func (y *outcomeCounts) String() string {
	return fmt.Sprintf("outcomes: %v\nrecovered, by protocol: %v\n%d imperfect continuations; recovered, by the last one: %v\nwhole, by ending: %v",
		y.byOutcome, y.recoveredIn, y.imperfect, y.joinedAfter, y.wholeWith)
}
