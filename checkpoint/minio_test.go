//go:build interop

package checkpoint_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/testkit/miniotest"
)

func TestOnMinIO(t *testing.T) {
	miniotest.Setenv(t)
	server := miniotest.Start(t)
	testStore(t, func(t *testing.T) string { return strings.Replace(server.NewBucket(t), "?", "/team/a?", 1) })

	t.Run("an encrypted run is forked", func(t *testing.T) {
		testFork(t, newFixtureAt(t, server.NewBucket(t), nil).withKey(newTestKey(t).file))
	})

	wantUnreadable := func(t *testing.T, location, why string) {
		_, err := newFixtureAt(t, location, nil).run.StartingGeneration(t.Context())
		if wantErrorOf(t, err, nil, why); errors.Is(err, checkpoint.ErrNotFound) {
			t.Errorf("%v passes for a run without a history", err)
		}
	}
	t.Run("a missing bucket is not an empty one", func(t *testing.T) {
		wantUnreadable(t, strings.Replace(server.NewBucket(t), "?", "x?", 1), "the bucket does not exist")
	})
	t.Run("nor is one that refuses the credentials", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
		wantUnreadable(t, server.NewBucket(t), "refused these credentials")
	})
	t.Run("a replaced credentials file is read again", func(t *testing.T) {
		file := t.TempDir() + "/credentials"
		id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
		location := server.NewBucket(t)
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "")
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
		replace := func(text string) { check(t, os.WriteFile(file, []byte(text), 0o600)) }
		profile := "[default]\naws_access_key_id = " + id + "\naws_secret_access_key = "
		replace(profile + "revoked\n")
		f := newFixtureAt(t, location, files{"a": "a"})
		replace("") // as a reader finds it halfway through the replacement
		_, _, err := f.trySave(checkpoint.ReadOptions{})
		wantErrorOf(t, err, nil, "credentials")
		replace(profile + secret + "\n")
		f.save()
	})
	t.Run("a write that never answers is sent again", func(t *testing.T) {
		location := must(url.Parse(server.NewBucket(t)))
		query := location.Query()
		forward := httputil.NewSingleHostReverseProxy(must(url.Parse(query.Get("endpoint"))))
		var first sync.Mutex
		relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPut || !first.TryLock() {
				forward.ServeHTTP(w, r)
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}))
		defer relay.Close()
		query.Set("endpoint", relay.URL)
		location.RawQuery = query.Encode()
		f := newFixtureAt(t, location.String(), files{"a": "a"})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		_, _, err := f.saver().Save(ctx, checkpoint.ReadOptions{})
		check(t, err)
		f.wantGeneration(1, f.tree())
	})
}
