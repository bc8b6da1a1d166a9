package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// streamFigures describe the events of one window.
type streamFigures struct {
	window           time.Duration
	rate             float64 // events a second, over all streams
	eventCPU         time.Duration
	median, p99, max time.Duration
}

// streams keeps the scenario's streams going, and measures them while window runs. Held
// answers reach the agent only at their end, so they are measured from start to finish.
func (b *bench) streams(ctx context.Context, proc *process, sc scenario, window func() error) (streamFigures, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	interval := time.Second / time.Duration(sc.rate)
	b.upstream.interval.Store(int64(interval))
	request := b.request(proc.address, 1<<10)

	var measuring atomic.Bool
	measuring.Store(sc.hold)
	before, start := proc.usage().cpu, time.Now()
	var flowing, agents sync.WaitGroup
	delays := make([][]time.Duration, sc.streams)
	// Starts are spread over a second and an interval, which puts the streams evenly out of step.
	gap := (time.Second + interval) / time.Duration(sc.streams)
	for i := range sc.streams {
		delays[i] = make([]time.Duration, 0, 2*b.window/interval)
		flowing.Add(1)
		agents.Go(func() {
			begun := sync.OnceFunc(flowing.Done)
			defer begun()
			time.Sleep(time.Duration(i) * gap)
			a, err := b.connect(ctx, proc.address)
			if err == nil {
				defer a.close()
				if sc.hold {
					begun()
				}
				err = a.ask(request, func(sent time.Duration) {
					if begun(); measuring.Load() {
						delays[i] = append(delays[i], b.upstream.now()-sent)
					}
				})
			}
			if err != nil {
				fail(err)
			}
		})
	}
	flowing.Wait()
	_ = sleep(ctx, 300*time.Millisecond) // its error is ctx's, which is read below

	if !sc.hold {
		before, start = proc.usage().cpu, time.Now()
	}
	measuring.Store(true)
	err := window()
	end := sync.OnceFunc(func() {
		b.upstream.interval.Store(0)
		agents.Wait()
	})
	if sc.hold {
		end()
	}
	measuring.Store(false)
	took, cpu := time.Since(start), proc.usage().cpu-before
	end()

	all := slices.Concat(delays...)
	if err = errors.Join(err, context.Cause(ctx)); err != nil {
		return streamFigures{}, err
	}
	if len(all) == 0 {
		return streamFigures{}, errors.New("no event came within the window")
	}
	slices.Sort(all)
	return streamFigures{
		window: took, rate: float64(len(all)) / took.Seconds(), eventCPU: cpu / time.Duration(len(all)),
		median: all[len(all)/2], p99: all[len(all)*99/100], max: all[len(all)-1],
	}, nil
}

// firstTokens sends requests one at a time on one connection. It returns the
// median time from a request's first byte to its first token, and the peer's CPU for each.
func (b *bench) firstTokens(ctx context.Context, proc *process, size, count int) (median, cpu time.Duration, _ error) {
	a, err := b.connect(ctx, proc.address)
	if err != nil {
		return 0, 0, err
	}
	defer a.close()
	request := b.request(proc.address, size)
	times := make([]time.Duration, count)
	before := proc.usage().cpu
	for i := range times {
		if times[i], err = a.firstToken(request); err != nil {
			return 0, 0, err
		}
	}
	slices.Sort(times)
	return times[count/2], (proc.usage().cpu - before) / time.Duration(count), nil
}
