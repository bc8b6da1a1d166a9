package store

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/recovery"
)

func TestLocations(t *testing.T) {
	for text, want := range map[string]string{
		"/var/a b/":                        "/var/a b",
		"file:///var/a%20b":                "/var/a b",
		"s3://bucket?region=r":             "s3://bucket",
		"S3://bucket/team/?prefix=run/":    "s3://bucket/team/run",
		"":                                 "empty",
		"file://relative/dir":              "file:///var/checkpoints",
		"s3:/bucket":                       "names no bucket",
		"https://bucket.example":           "not a kind of store",
		"s3://key:SECRET@bucket":           "holds credentials",
		"s3://key:SECRET/x@bucket?%zz=%zz": "malformed",
	} {
		location, err := Parse(text)
		if err == nil && location.String() != want {
			t.Errorf("%q is %q, want %q", text, location, want)
		} else if err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET")) {
			t.Errorf("%q gave %q, want %q", text, err, want)
		}
	}
	if _, err := Parse("gs://bucket"); cloudBuilt != (err == nil) || (err != nil && !strings.Contains(err.Error(), "-tags cloud")) {
		t.Errorf("gs:// gave %v", err)
	}
}

type failing struct {
	Backend
	fail func(context.Context) error
}

func (f failing) Create(ctx context.Context, _ string, _ Body) (string, error) {
	return "", f.fail(ctx)
}

func TestRetriesFollowTheOneSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries []time.Time
		cause := errors.New("reset")
		err := errorFrom(Retrying(failing{fail: func(context.Context) error {
			tries = append(tries, time.Now())
			return Transient(cause)
		}}).Create(

			t.Context(), "key", Bytes(nil)))

		if !errors.Is(err, cause) || len(tries) != 4 {
			t.Fatalf("%d tries gave %v", len(tries), err)
		}
		for i := 1; i < len(tries); i++ {
			if wait := tries[i].Sub(tries[i-1]); wait < recovery.Backoff(i, 0) || wait > recovery.Backoff(i, 1) {
				t.Errorf("wait %d was %v", i, wait)
			}
		}
	})
}

// answering returns a Backend whose tries take these times, and then the last one again.
func answering(tries *atomic.Int64, after ...time.Duration) Backend {
	return Retrying(failing{fail: func(ctx context.Context) error {
		select {
		case <-time.After(after[min(int(tries.Add(1)), len(after))-1]):
			return nil
		case <-ctx.Done():
			return Transient(ctx.Err())
		}
	}})
}

func TestARequestThatStallsIsSentAgainInTime(t *testing.T) {
	const never = 100 * time.Hour
	for name, c := range map[string]struct {
		answers     []time.Duration
		limit, want time.Duration
		ok          bool
	}{
		"once":                  {[]time.Duration{never, 0}, never, 2 * time.Second, true},
		"twice":                 {[]time.Duration{never, never, 0}, never, 6 * time.Second, true},
		"with little time left": {[]time.Duration{never, 0}, 1800 * time.Millisecond, 600 * time.Millisecond, true},
		"it was only slow":      {[]time.Duration{5 * time.Second}, never, 5 * time.Second, true},
		"always":                {[]time.Duration{never}, never, 44 * time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.limit)
				defer cancel()
				began := time.Now()
				err := errorFrom(answering(new(atomic.Int64), c.answers...).Create(ctx, "key", Bytes(nil)))
				if took := time.Since(began); took != c.want || (err == nil) != c.ok || (!c.ok && !errors.Is(err, context.DeadlineExceeded)) {
					t.Errorf("got %v after %v", err, took)
				}
			})
		})
	}
}

func TestASlowLinkIsNotLoadedWithSecondTries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		b := answering(&tries, 5*time.Second)
		for range 10 {
			if err := errorFrom(b.Create(t.Context(), "key", Bytes(nil))); err != nil {
				t.Fatal(err)
			}
		}
		if tries.Load() != 11 {
			t.Errorf("10 requests took %d tries", tries.Load())
		}
	})
}

func TestARequestThatCannotBeCancelledStillEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := make(chan error)
		defer close(hung)
		err := errorFrom(Retrying(failing{fail: func(context.Context) error { return <-hung }}).Create(t.Context(), "key", Bytes(nil)))
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestS3sOddErrors(t *testing.T) {
	miniotest.Setenv(t)
	for code, c := range map[string]struct {
		status int
		// want is in the error, or empty if the next try heals it.
		want string
	}{
		"RequestTimeout":       {400, ""},
		"ExpiredToken":         {400, ""},
		"NotImplemented":       {501, "If-None-Match"},
		"RequestTimeTooSkewed": {403, "clock"},
	} {
		var requests atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if requests.Add(1) == 1 {
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>no</Message></Error>")
			}
		}))
		defer server.Close()
		backend := openStore(t, "s3://bucket?use_path_style=true&endpoint="+server.URL)
		err := errorFrom(backend.Create(t.Context(), "key", Bytes([]byte("x"))))
		if (err == nil) != (c.want == "") || (err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "credentials"))) {
			t.Errorf("%s gave %v", code, err)
		}
	}
}

func TestALargeWriteThatIsRefusedByHangingUp(t *testing.T) {
	miniotest.Setenv(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut:
			panic(http.ErrAbortHandler)
		case r.URL.Path != "/bucket/there":
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	backend := openStore(t, "s3://bucket?use_path_style=true&endpoint="+server.URL)
	once, large := backend.(*retrying).Backend, Bytes(make([]byte, 1<<20))
	if _, err := once.Create(t.Context(), "there", large); !errors.Is(err, ErrExists) {
		t.Errorf("an object that exists gave %v", err)
	}
	if _, err := once.Create(t.Context(), "absent", large); !errors.As(err, new(transient)) {
		t.Errorf("one that does not gave %v", err)
	}
}

func TestTheS3SDKSendsEachRequestOnce(t *testing.T) {
	miniotest.Setenv(t)
	t.Setenv("AWS_MAX_ATTEMPTS", "5")
	wantOneSend(t, func(address string) string { return "s3://bucket?use_path_style=true&endpoint=http://" + address })
}

// wantOneSend checks the store at locate's URL against a server that only fails.
func wantOneSend(t *testing.T, locate func(address string) string) {
	var requests, status atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	backend := openStore(t, locate(server.Listener.Addr().String()))

	ctx, b := t.Context(), backend.(*retrying).Backend.(*bucket)
	for code, wantTransient := range map[int64]bool{503: true, 500: true, 429: true, 409: true, 403: false, 400: false, 301: false} {
		status.Store(code)
		requests.Store(0)
		_, readErr := b.Read(ctx, "key", 0, 1)
		_, listErr := b.List(ctx, "folder", "")
		for _, err := range []error{readErr, listErr, errorFrom(b.Create(ctx, "key", Bytes([]byte("x")))), b.Delete(ctx, "key")} {
			if err == nil || errors.Is(err, ErrMissing) || errors.As(err, new(transient)) != wantTransient {
				t.Errorf("status %d gave %v", code, err)
			}
		}
		// Refused credentials are looked up again, and tried once more.
		if want := map[bool]int64{false: 4, true: 8}[code == http.StatusForbidden]; requests.Load() != want {
			t.Errorf("4 operations that met status %d made %d requests", code, requests.Load())
		}
	}
}

// tidying is a body that has the folder tidied while it is being written.
type tidying struct {
	directory
	reads *int
}

func (b tidying) ReadAt(p []byte, _ int64) (int, error) {
	*b.reads++
	return copy(p, "content"), b.Tidy(context.Background(), "folder", true)
}

func TestTidyingWithoutPauseFailsNoWriter(t *testing.T) {
	d := directory(t.TempDir())
	ctx, stop := context.WithCancel(t.Context())
	var tidiers sync.WaitGroup
	defer tidiers.Wait()
	defer stop()
	for range 4 {
		tidiers.Go(func() {
			for ctx.Err() == nil {
				_ = d.Tidy(ctx, "folder", false)
			}
		})
	}
	for i := range 200 {
		if err := errors.Join(errorFrom(d.Create(ctx, "folder/key", Bytes([]byte("content")))), d.Delete(ctx, "folder/key")); err != nil {
			t.Fatalf("write %d: %v", i, err)
		}
	}
}

func TestTidySparesALiveWriter(t *testing.T) {
	d, tries := directory(t.TempDir()), 0
	err := errorFrom(d.Create(t.Context(), "folder/key", io.NewSectionReader(tidying{d, &tries}, 0, 7)))
	left, _ := filepath.Glob(d.path("folder/*"))
	if content, _ := os.ReadFile(d.path("folder/key")); err != nil || tries != 1 || string(content) != "content" || len(left) != 1 {
		t.Errorf("%d tries gave %v, and left %q", tries, err, left)
	}
}

func openStore(t *testing.T, url string) Backend {
	t.Helper()
	location, err := Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	backend, err := location.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

func errorFrom(_ string, err error) error { return err }
