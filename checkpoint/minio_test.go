//go:build interop

package checkpoint

import (
	"errors"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/miniotest"
)

func TestOnMinIO(t *testing.T) {
	miniotest.Setenv(t)
	server := miniotest.Start(t)
	testStore(t, func(t *testing.T) string { return strings.Replace(server.NewBucket(t), "?", "/team/a?", 1) })

	wantUnreadable := func(t *testing.T, location, why string) {
		_, err := newFixtureAt(t, location, nil).run.StartingGeneration(t.Context())
		if wantErrorOf(t, err, nil, why); errors.Is(err, ErrNotFound) {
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
}
