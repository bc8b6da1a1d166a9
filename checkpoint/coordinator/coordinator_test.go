package coordinator

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
)

var errStoreDown = errors.New("connection refused")

func TestCoordinatorTimer(t *testing.T) {
	t.Run("counts five minutes and jitter from the end of its last read", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.uploadTime = time.Minute })
			r.pass(time.Hour)
			last, gaps := r.begun, map[time.Duration]bool{}
			for _, a := range r.seen() {
				gap := a.Start.Sub(last)
				if gap < 5*time.Minute || gap > 5*time.Minute+30*time.Second || a.Trigger != checkpoint.TriggerTimer {
					r.t.Errorf("a %s attempt came %v after the last", a.Trigger, gap)
				}
				last, gaps[gap] = a.ReadEnd, true
			}
			if len(gaps) < 8 {
				r.t.Errorf("an hour had %d different gaps, want one for each of about 9 attempts", len(gaps))
			}
		})
	})
	t.Run("stays due while the agent is busy, and polls every two seconds", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.wantState(StateIdle)
			r.release()
			r.pass(8 * time.Minute)
			r.wantState(StateDue)
			r.agentIs(AgentSafe)
			r.pass(2 * time.Second)
			r.pass(1100 * time.Millisecond)
			r.want("timer committed clean")
			r.wantState(StateIdle)
		})
	})
	t.Run("saves anyway after ten minutes of busy", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.release()
			r.pass(15*time.Minute - time.Second)
			r.want()
			r.pass(40 * time.Second)
			r.want("timer committed forced")
			if a := r.seen()[0]; a.Clean || a.Deferred < 10*time.Minute {
				r.t.Errorf("got %+v, want an unclean attempt deferred by ten minutes", a)
			}
		})
	})
	t.Run("stops when the agent is gone, and starts again if it comes back", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.agentIs(AgentGone)
			r.pass(time.Hour)
			r.want()
			r.request("")
			r.pass(6 * time.Minute)
			r.want("step committed clean", "timer committed clean")
		})
	})
}

func TestCoordinatorSteps(t *testing.T) {
	t.Run("tool calls wait for the read and not for the upload", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.request("abc")
			if waited := r.release(); waited != 100*time.Millisecond {
				r.t.Errorf("tool calls waited %v, want the 100ms of the read", waited)
			}
			r.wantState(StateInFlight)
			r.pass(time.Second)
			r.want("step committed clean")
			if s := r.Status(); r.seen()[0].TraceID != "abc" || s.UnsavedSteps != 1 || s.Generation != 1 {
				r.t.Errorf("got %+v and %+v, want trace abc, generation 1 and one unsaved step", r.seen()[0], s)
			}
		})
	})
	t.Run("the read waits for the agent's lag, within the same two seconds", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.Step("", 250*time.Millisecond)
			if waited := r.release(); waited != 350*time.Millisecond {
				r.t.Errorf("tool calls waited %v, want the lag and the read", waited)
			}
			r.set(func(w *world) { w.agent, w.readTime = AgentSafe, time.Minute })
			r.Step("", 250*time.Millisecond)
			if waited := r.release(); waited != 2*time.Second {
				r.t.Errorf("tool calls waited %v for a slow read", waited)
			}
			r.want("step committed clean")
		})
	})
	t.Run("the end of a text waits for the read, but not for the lag", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.Step("", time.Second)
			if err := r.BeginText(r.t.Context(), func() error { return nil }); err != nil || time.Since(r.begun) != 100*time.Millisecond {
				r.t.Errorf("it waited %v: %v", time.Since(r.begun), err)
			}
		})
	})
	t.Run("a slow read holds them for two seconds, and is unclean", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.readTime = time.Minute })
			r.request("")
			if waited := r.release(); waited != 2*time.Second {
				r.t.Errorf("tool calls waited %v", waited)
			}
			r.pass(time.Second)
			r.agentIs(AgentSafe) // quiet at both ends of the read, but not between them
			r.pass(time.Minute)
			r.want("step committed")
		})
	})
	t.Run("every step is read beside a slow upload, which then skips to the newest", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.uploadTime = time.Minute })
			for range 4 {
				r.request("")
				if waited := r.release(); waited != 100*time.Millisecond {
					r.t.Errorf("tool calls waited %v", waited)
				}
			}
			r.pass(3 * time.Minute)
			r.want("step superseded clean", "step superseded clean", "step committed clean", "step committed clean")
		})
	})
	t.Run("every step is read beside a long tool", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.release()
			for step := 2; step <= 31; step++ {
				r.release()
				r.finish(func(n int) bool { return n == step })
				r.Step("", 250*time.Millisecond)
				r.pass(2 * time.Second)
			}
			if g, s := r.restored(), r.Status(); g.Steps.Held.Len() != 30 || g.Clean || s.UnsavedSteps != 1 {
				r.t.Errorf("a new pod would get %+v of %+v, and the status is %+v", g.Steps, g, s)
			}
		})
	})
	t.Run("a step that ends during an unclean read gets a read of its own", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.release()
			go r.Checkpoint(r.t.Context(), true) //nolint:errcheck // the attempts are compared below
			r.pass(50 * time.Millisecond)
			r.request("")
			if waited := r.release(); waited != 150*time.Millisecond {
				r.t.Errorf("tool calls waited %v, want the rest of one read and all of the next", waited)
			}
			r.pass(3 * time.Second)
			r.want("request committed forced", "step committed clean")
		})
	})
	t.Run("reads that outlast the wait lose no step that was read", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.readTime = 5 * time.Second })
			for range 18 {
				r.request("")
				r.release()
			}
			r.pass(time.Minute)
			if g := r.restored(); g.Steps.Held.Len() != 17 || !r.seen()[0].Overran {
				r.t.Errorf("a new pod would get %+v, after %+v", g.Steps, r.seen()[0])
			}
		})
	})
	t.Run("a store that lags is still sent the state before a running tool", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			for range 3 {
				r.request("")
				r.release()
			}
			if h := r.stop(time.Minute); !h.InTool || !r.restored().Clean || r.restored().Steps.Held.Len() != 2 {
				r.t.Errorf("a new pod would get %+v, after %+v", r.restored(), h)
			}
		})
	})
	t.Run("and the states on both sides of a mass deletion", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			for _, files := range []int64{10, 900, 1000, 3, 4, 800} {
				r.set(func(w *world) { w.files = files })
				r.request("")
				r.release()
			}
			r.pass(time.Minute)
			var got []int64
			for _, g := range r.stored {
				got = append(got, g.Files)
			}
			if !slices.Equal(got, []int64{10, 1000, 3, 800}) {
				r.t.Errorf("the generations have %v files", got)
			}
		})
	})
	t.Run("and with EveryStep all of them", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, func(o *Options) { o.EveryStep = true })
			r.Start(t.Context(), Startup{Outcome: StartFresh})
			for range 8 {
				r.request("")
				r.release()
			}
			if r.pass(time.Minute); len(r.stored) != 8 {
				t.Errorf("%d generations", len(r.stored))
			}
		})
	})
	t.Run("a workspace that was kept is read at once", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, func(*Options) {})
			r.agentIs(AgentUnknown)
			r.Start(t.Context(), Startup{Outcome: StartKept})
			r.pass(1100 * time.Millisecond)
			r.want("timer committed")
		})
	})
	t.Run("a rest is saved once it has lasted", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.Idle(2 * time.Second)
			r.pass(time.Second)
			r.request("")
			r.pass(time.Minute)
			r.want("step committed clean")
			r.Idle(2 * time.Second)
			r.pass(time.Minute)
			r.want("step committed clean", "idle committed clean")
		})
	})
	t.Run("retention runs after the first commit, and then every five minutes at most", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			for range 7 {
				r.request("")
				r.pass(time.Minute + time.Second)
			}
			if r.prunings != 2 {
				r.t.Errorf("pruned %d times in 7 minutes", r.prunings)
			}
		})
	})
}

func TestCoordinatorRequest(t *testing.T) {
	coordinate(t, func(r *rig) {
		r.release()
		if a, err := r.Checkpoint(r.t.Context(), true); err != nil || !a.Forced || a.Generation != 1 {
			r.t.Errorf("with force: %+v, %v", a, err)
		}
		time.AfterFunc(time.Minute, func() { r.request("") })
		start := time.Now()
		a, err := r.Checkpoint(r.t.Context(), false)
		if err != nil || !a.Clean || a.Generation != 2 || a.Trigger != checkpoint.TriggerRequest || time.Since(start) < time.Minute {
			r.t.Errorf("without force, after %v: %+v, %v", time.Since(start), a, err)
		}
		r.set(func(w *world) { w.storeErr = errStoreDown })
		if _, err := r.Checkpoint(r.t.Context(), false); !errors.Is(err, errStoreDown) {
			r.t.Errorf("with the store down: %v", err)
		}
	})
}

func TestCoordinatorFailures(t *testing.T) {
	t.Run("a failed read comes due again within seconds", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.readErr = fmt.Errorf("%w: big.iso", checkpoint.ErrTooLarge) })
			r.request("")
			r.pass(time.Second)
			if s := r.Status(); s.State != StateIdle || s.Failures != 1 || s.LastError == "" {
				r.t.Errorf("got %+v", s)
			}
			r.set(func(w *world) { w.readErr = nil })
			r.pass(7 * time.Second)
			r.want("step failed too_large", "timer committed clean")
		})
	})
	t.Run("an older upload that lands later does not make up for a failed read", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.request("")
			r.release()
			r.set(func(w *world) { w.readErr = fmt.Errorf("%w: big.iso", checkpoint.ErrTooLarge) })
			r.request("")
			r.pass(2 * time.Second)
			if s := r.Status(); s.Generation != 1 || s.Failures != 1 || s.LastError == "" {
				r.t.Errorf("got %+v", s)
			}
			r.set(func(w *world) { w.readErr = nil })
			r.pass(7 * time.Second)
			r.want("step failed too_large", "step committed clean", "timer committed clean")
			if s := r.Status(); s.Failures != 0 || s.UnsavedSteps != 0 {
				r.t.Errorf("got %+v", s)
			}
		})
	})
	t.Run("a failed upload is sent again while the agent is busy", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.storeErr = errStoreDown })
			r.request("")
			r.release()
			r.pass(8 * time.Second)
			r.set(func(w *world) { w.storeErr = nil })
			r.pass(time.Minute)
			r.want("step failed store", "step failed store", "step committed clean")
		})
	})
	t.Run("a hanging store times out, and never slows a step", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.uploadTime = 24 * time.Hour })
			r.request("")
			r.release()
			r.pass(2 * time.Minute)
			r.want("step failed timeout")
			for range 100 {
				r.request("")
				if waited := r.release(); waited != 100*time.Millisecond {
					r.t.Fatalf("tool calls waited %v", waited)
				}
				r.pass(10 * time.Second)
			}
			if s := r.Status(); s.UnsavedSteps != 101 || len(r.spooled) > 3 {
				r.t.Errorf("%d unsaved steps and %d queued reads", s.UnsavedSteps, len(r.spooled))
			}
		})
	})
	t.Run("a store that was never reached holds nobody, and is used once it answers", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, func(*Options) {})
			r.set(func(w *world) { w.unreached, w.storeErr = true, errStoreDown })
			r.Start(t.Context(), Startup{Outcome: StartKept})
			r.request("")
			if waited := r.release(); waited != 0 {
				t.Errorf("tool calls waited %v", waited)
			}
			r.pass(2 * time.Second)
			r.set(func(w *world) { w.storeErr = nil })
			r.request("")
			r.pass(time.Minute)
			r.want("timer failed store", "step failed store", "step committed clean")
		})
	})
	t.Run("data that has left the store is read again at once", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.storeErr = checkpoint.ErrStale })
			r.onAttempt = func() { r.set(func(w *world) { w.storeErr = nil }) }
			r.request("")
			r.pass(2200 * time.Millisecond)
			r.want("step failed store", "timer committed clean")
		})
	})
	t.Run("an idle sidecar learns that it is fenced", func(t *testing.T) {
		coordinate(t, func(r *rig) {
			r.set(func(w *world) { w.storeErr = checkpoint.ErrFenced })
			r.pass(claimPoll)
			r.wantState(StateStopped)
			r.request("")
			r.pass(time.Hour)
			r.want()
			if err := r.BeginStep(r.t.Context(), r.refused); !errors.Is(err, checkpoint.ErrFenced) || r.fencings != 1 {
				r.t.Errorf("got %v and %d reports", err, r.fencings)
			}
			if h := r.stop(time.Minute); h.Final != FinalFenced || h.Safe || r.handedOver {
				r.t.Errorf("got %+v", h)
			}
		})
	})
}

func TestObserverMayAskForTheStatus(t *testing.T) {
	coordinate(t, func(r *rig) {
		var generations []uint64
		r.onAttempt = func() { generations = append(generations, r.Status().Generation) }
		r.request("")
		r.pass(time.Minute)
		r.set(func(w *world) { w.readErr = checkpoint.ErrFenced })
		r.request("")
		r.pass(time.Minute)
		if !slices.Equal(generations, []uint64{1, 1}) || r.fencings != 1 {
			r.t.Errorf("the observer saw generations %v, and %d fencings", generations, r.fencings)
		}
	})
}

// Whatever the timing and the failures, every caller gets its answer, stages
// never overlap (the rig checks that), and a healthy stop stores the last read.
func TestCoordinatorRandomStories(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			coordinate(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 1))
				upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
				answered := make(chan struct{}, 80)
				asked := 0
				for range 80 {
					switch random.IntN(7) {
					case 0, 1:
						r.request("")
					case 2:
						if waited := r.release(); waited > 2*time.Second {
							r.t.Errorf("tool calls waited %v", waited)
						}
					case 3:
						asked++
						force := random.IntN(2) == 0
						go func() {
							_, _ = r.Checkpoint(r.t.Context(), force)
							answered <- struct{}{}
						}()
					case 4:
						r.set(func(w *world) {
							w.readTime, w.uploadTime = upTo(3*time.Second), upTo(9*time.Second)
							w.storeErr = []error{nil, nil, errStoreDown}[random.IntN(3)]
						})
					default:
						r.pass(upTo(6 * time.Second))
					}
				}
				r.set(func(w *world) { w.storeErr = nil })
				r.agentIs(AgentSafe)
				h := r.stop(time.Minute)
				synctest.Wait()
				if !h.Safe || len(r.spooled) != 0 || r.Status().UnsavedSteps != 0 || len(answered) != asked {
					r.t.Errorf("got %+v, with %d snapshots unsent and %d of %d callers answered", h, len(r.spooled), len(answered), asked)
				}
			})
		})
	}
}

func TestTheClaimIsPolledOnlyWhileNothingVouchesForIt(t *testing.T) {
	coordinate(t, func(r *rig) {
		r.set(func(w *world) { w.storeErr = checkpoint.ErrFenced })
		for range 20 {
			r.set(func(w *world) { w.vouched = time.Now() })
			r.pass(claimPoll - time.Second)
		}
		if r.Err() != nil {
			t.Error("the store was asked while steps came")
		}
		if r.pass(time.Second); r.Err() == nil {
			t.Errorf("the store was not asked %v after the last step", claimPoll)
		}
	})
}
