package issues

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/getsentry/sentry-go"
)

// slowSentry takes each event after a delay.
type slowSentry struct {
	delay time.Duration
	taken atomic.Int64
}

func (s *slowSentry) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(s.delay)
	s.taken.Add(1)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestReportWaitsForSentryOnlyAsLongAsItMay(t *testing.T) {
	for _, c := range []struct {
		delay, wait, took time.Duration
		taken             int64
	}{
		{time.Millisecond, 0, 0, 0},
		{time.Millisecond, time.Second, time.Millisecond, 1},
		{time.Minute, time.Second, time.Second, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &slowSentry{delay: c.delay}
			r, err := New(Options{DSN: "http://key@127.0.0.1/1", Client: &http.Client{Transport: server}, Dropped: func() { t.Error("the event was lost") }})
			if err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			r.Report(Issue{Time: began, Details: sentry.Context{}, Wait: c.wait})
			if took, taken := time.Since(began), server.taken.Load(); took != c.took || taken != c.taken {
				t.Errorf("%+v: took %v, and Sentry has %d", c, took, taken)
			}
			if err := r.Shutdown(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
}
