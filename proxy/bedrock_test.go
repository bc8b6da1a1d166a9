package proxy_test

import (
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
)

func TestInvokeConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Invoke()}) }

func TestConverseConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Converse()}) }

func FuzzInvoke(f *testing.F) { fuzzModel(f, fakeagent.Invoke()) }

func FuzzConverse(f *testing.F) { fuzzModel(f, fakeagent.Converse()) }
