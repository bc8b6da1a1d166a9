//go:build interop

package e2e_test

import (
	"testing"

	"agent-sidecar/internal/testkit/miniotest"
)

func TestHandoffKilledPodsLoseAtMostOneStepOnMinIO(t *testing.T) {
	t.Parallel()
	testKilledPods(t, miniotest.Start(t).NewBucket(t), miniotest.Env())
}
