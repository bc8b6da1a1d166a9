package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

const (
	claimFile      = "claim.json"
	releasedSuffix = ".released"
)

// A claim is one pod's ownership of a run. The highest number holds.
type claim struct {
	claimState
	state  runState
	fenced atomic.Pointer[error]
	// deletions counts how often the run was found deleted.
	deletions atomic.Int64
	// found is when the claim's own object was last seen in the store.
	found     atomic.Pointer[time.Time]
	trail     trail
	heartbeat heartbeat
}

// claimState is what the state directory remembers.
type claimState struct {
	Number uint64      `json:"number"`
	Record claimRecord `json:"record"`
	// Won is false while the store may or may not have taken the claim.
	Won bool `json:"won"`
}

// claimRecord is what the store holds. Only the token matters; the rest is for people.
type claimRecord struct {
	Token string    `json:"token"`
	Host  string    `json:"host"`
	Time  time.Time `json:"time"`
}

// Claim makes this process the run's owner, and fences every earlier one. The
// claim is kept in stateDir, so a restart reuses it and cannot take the run
// back: it gets ErrFenced if another has claimed the run meanwhile.
//
// From then on, commits and pruning through r stop once r is fenced. A Run that
// has not claimed fences nobody and is never fenced.
func (r *Run) Claim(ctx context.Context, stateDir string) error {
	state, err := r.openState(stateDir)
	if err != nil {
		return err
	}
	c := r.claim.Load()
	if c == nil || c.state != state {
		c = &claim{state: state}
		if c.claimState, err = state.loadClaim(); err != nil {
			return err
		}
	}
	if c.Won {
		r.claim.Store(c)
		if err := r.KeepClaim(ctx); err != nil {
			return err
		}
		_ = r.skipTaken(ctx, c) // a write that finds its number taken tries again
		return r.repo.Delete(ctx, repo.Claims, repo.NumberName(c.Number)+releasedSuffix)
	}

	// A sidecar that could save nothing must not fence one that can.
	if err := r.repo.CheckWritable(ctx); err != nil {
		return err
	}
	for round := 0; !c.Won; round++ {
		if round == maxRounds {
			return fmt.Errorf("another sidecar took the next claim on run %q %d times in a row", r.id, maxRounds)
		}
		if c.Number == 0 {
			taken, err := r.repo.Numbers(ctx, repo.Claims)
			if err != nil {
				return err
			}
			host, _ := os.Hostname()
			c.claimState = claimState{Number: lastOf(taken) + 1, Record: claimRecord{rand.Text(), host, time.Now().UTC()}}
			// Written first, so that a crash cannot lead to a second claim.
			if err := state.saveClaim(c.claimState); err != nil {
				return err
			}
		}
		if c.Won, err = r.putClaim(ctx, c); err != nil {
			return err
		}
		if !c.Won {
			c.Number = 0
		}
	}
	// Some S3 lookalikes ignore If-None-Match.
	if overwrites, err := r.repo.OverwritesClaim(ctx, repo.NumberName(c.Number), c.encode()); err != nil {
		return err
	} else if overwrites {
		return errorOf(ErrInvalid, "%s ignores conditional writes, so two pods could overwrite each other's checkpoints; use a store that honours If-None-Match", r.store)
	}
	if err := r.fenceJournal(ctx, c); err != nil {
		return err
	}
	if err := state.saveClaim(c.claimState); err != nil {
		return err
	}
	r.claim.Store(c)
	return r.KeepClaim(ctx)
}

func (c *claim) encode() []byte {
	data, _ := json.Marshal(c.Record) // Strings and the present time always encode.
	return append(data, '\n')
}

// putClaim writes c to the store, and reports whether its number is c's own.
func (r *Run) putClaim(ctx context.Context, c *claim) (bool, error) {
	return r.repo.Put(ctx, repo.Claims, repo.NumberName(c.Number), c.encode())
}

// CheckClaim returns ErrFenced if another process has claimed the run since r did.
// It costs one small request, since claims are numbered without gaps. It returns
// nil if r has not claimed.
func (r *Run) CheckClaim(ctx context.Context) error {
	c := r.claim.Load()
	if c == nil {
		return nil
	}
	unfenced := c.trail.beginCheck()
	if err := r.checkHolder(ctx, c, c.Number+1); !errors.Is(err, store.ErrMissing) {
		return err
	}
	unfenced()
	return nil
}

// checkHolder returns nil if the claim with this number is c, and store.ErrMissing if there is none.
func (r *Run) checkHolder(ctx context.Context, c *claim, number uint64) error {
	if err := c.fenced.Load(); err != nil {
		return *err
	}
	data, err := r.repo.Get(ctx, repo.Claims, repo.NumberName(number))
	if err != nil {
		return err
	}
	var holder claimRecord
	if err := json.Unmarshal(data, &holder); err != nil && number == c.Number {
		return fmt.Errorf("%w: claim %d of run %q cannot be read", ErrDamaged, c.Number, r.id)
	}
	if holder.Token == c.Record.Token {
		c.found.Store(new(time.Now()))
		return nil
	}
	err = fmt.Errorf("%w: host %.100q took over run %q at %s, with claim %d; this sidecar's claim is %d",
		ErrFenced, holder.Host, r.id, holder.Time.Format(time.RFC3339), number, c.Number)
	c.fenced.Store(&err)
	return err
}

// lookAfter bounds how long steps go on without noticing that their run was deleted, or taken by an earlier release.
const lookAfter = 30 * time.Second

// heldClaimAfter is holdClaim, but free if a write to the journal since then vouches for the claim.
func (r *Run) heldClaimAfter(ctx context.Context, since time.Time) error {
	if r.Vouched().After(since) {
		if found := r.claim.Load().found.Load(); found != nil && time.Since(*found) < lookAfter {
			return nil
		}
	}
	return r.holdClaim(ctx, false)
}

// holdClaim is CheckClaim, and also finds out whether the run has been deleted.
// It lists the claims only then, or if it is to be thorough.
func (r *Run) holdClaim(ctx context.Context, thorough bool) error {
	c := r.claim.Load()
	if c == nil {
		return nil
	}
	if !thorough || c.fenced.Load() != nil {
		var next errgroup.Group
		next.Go(func() error { return r.CheckClaim(ctx) })
		own := r.checkHolder(ctx, c, c.Number)
		if err := cmp.Or(next.Wait(), own); !errors.Is(err, store.ErrMissing) {
			return err
		}
	}
	taken, err := r.repo.Numbers(ctx, repo.Claims)
	if err != nil {
		return err
	}
	if len(taken) > 0 {
		return r.checkHolder(ctx, c, lastOf(taken))
	}
	// The run was deleted under a live sidecar. Nobody else wants it, so it starts afresh.
	c.deletions.Add(1)
	c.trail.interrupt()
	if err := r.repo.KeepKey(ctx); err != nil {
		return err
	}
	if won, err := r.putClaim(ctx, c); won || err != nil {
		return err
	}
	return r.checkHolder(ctx, c, c.Number)
}

// deletions counts how often r, while it held a claim, has found its run deleted.
func (r *Run) deletions() int64 {
	if c := r.claim.Load(); c != nil {
		return c.deletions.Load()
	}
	return 0
}

// Release records that r's claim ended in order, with all its work saved. A
// later Claim with the same state directory takes that back.
func (r *Run) Release(ctx context.Context) error {
	c := r.claim.Load()
	if c == nil {
		return nil
	}
	if _, err := r.repo.Put(ctx, repo.Claims, repo.NumberName(c.Number)+releasedSuffix, c.encode()); err != nil {
		return err
	}
	return r.EndClaim(ctx)
}

// HandedOver reports whether the claim before r's was released.
func (r *Run) HandedOver(ctx context.Context) (bool, error) {
	c := r.claim.Load()
	if c == nil {
		return false, nil
	}
	names, err := r.repo.Names(ctx, repo.Claims)
	return slices.Contains(names, repo.NumberName(c.Number-1)+releasedSuffix), err
}
