package coordinator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
)

func wantFinal(r *rig, h Handoff, final Final, safe bool) {
	r.t.Helper()
	if h.Final != final || h.Safe != safe || (h.Err == nil) != safe {
		r.t.Errorf("got %+v, want %s and safe=%t", h, final, safe)
	}
	r.wantState(StateStopped)
}

func TestFinalize(t *testing.T) {
	const budget = 10 * time.Second
	t.Run("awaits the attempt in flight, and takes one more", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.request("")
			r.pass(50 * time.Millisecond)
			h := r.stop(budget)
			wantFinal(r, h, FinalSaved, true)
			r.want("step committed clean", "final committed clean")
			if h.Generation != 2 || !r.hurried || !r.handedOver {
				r.t.Errorf("got %+v, hurried: %t, handed over: %t", h, r.hurried, r.handedOver)
			}
		})
	})
	t.Run("does not wait for a busy agent", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.release()
			wantFinal(r, r.stop(budget), FinalSaved, true)
			r.want("final committed")
		})
	})
	t.Run("takes none if a finished agent was just saved", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.agentIs(AgentGone)
			go r.Checkpoint(r.t.Context(), false) //nolint:errcheck // the attempts are compared below
			r.pass(500 * time.Millisecond)
			wantFinal(r, r.stop(budget), FinalNotNeeded, true)
			r.want("request committed clean")
		})
	})
	t.Run("takes one if the store has lost that", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.agentIs(AgentGone)
			if _, err := r.Checkpoint(r.t.Context(), false); err != nil {
				r.t.Fatal(err)
			}
			r.stored = nil
			wantFinal(r, r.stop(budget), FinalSaved, true)
		})
	})
	t.Run("takes one if that agent then went back to work", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.agentIs(AgentGone)
			if _, err := r.Checkpoint(r.t.Context(), false); err != nil {
				r.t.Fatal(err)
			}
			r.NoteActivity()
			wantFinal(r, r.stop(budget), FinalSaved, true)
		})
	})
	t.Run("is not safe if a path could not be read", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.unreadable = 1 })
			wantFinal(r, r.stop(budget), FinalPartial, false)
		})
	})
	t.Run("skips it at the floor, and counts what is lost", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.release()
			r.pass(time.Minute)
			h := r.stop(time.Second)
			wantFinal(r, h, FinalSkipped, false)
			r.want()
			if h.UnsavedSteps != 1 || h.Unsaved != time.Minute || r.handedOver {
				r.t.Errorf("got %+v, handed over: %t", h, r.handedOver)
			}
		})
	})
	t.Run("is bounded by its budget when the store hangs", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.uploadTime = time.Hour })
			h := r.stop(budget)
			wantFinal(r, h, FinalFailed, false)
			r.want("final failed timeout")
			if !errors.Is(h.Err, context.DeadlineExceeded) {
				r.t.Errorf("got %v", h.Err)
			}
		})
	})
	t.Run("is bounded by its budget when the read in flight hangs", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.readTime = time.Hour })
			r.request("")
			r.pass(time.Second)
			wantFinal(r, r.stop(budget), FinalSkipped, false)
		})
	})
	t.Run("outlasts a short outage of the store", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.storeErr = errStoreDown })
			time.AfterFunc(2*time.Second, func() { r.set(func(w *world) { w.storeErr = nil }) })
			wantFinal(r, r.stop(budget), FinalSaved, true)
			r.want("final committed clean")
		})
	})
	t.Run("reads again if the run was deleted under it", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.storeErr = checkpoint.ErrStale })
			r.onAttempt = func() { r.set(func(w *world) { w.storeErr = nil }) }
			wantFinal(r, r.stop(budget), FinalSaved, true)
			r.want("final failed store", "final committed clean")
		})
	})
	t.Run("releases no tool call, not even one that was waiting", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.request("")
			waiting := make(chan error)
			go func() { waiting <- r.BeginStep(r.t.Context(), r.refused) }()
			r.pass(50 * time.Millisecond)
			r.stop(budget)
			for _, err := range []error{<-waiting, r.BeginStep(r.t.Context(), r.refused)} {
				if !errors.Is(err, ErrStopping) {
					r.t.Errorf("got %v", err)
				}
			}
		})
	})
	t.Run("saves nothing of a workspace that was never tied to the run", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, func(*Options) {})
			if err := os.WriteFile(filepath.Join(r.opts.Save.Workspace, "from-the-image"), nil, 0o600); err != nil {
				t.Fatal(err)
			}
			r.request("")
			r.pass(time.Hour)
			r.wantState(StateStarting)
			wantFinal(r, r.stop(budget), FinalNotReady, false)
			r.want()
		})
	})
}
