package checkpoint_test

import (
	"os"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint/maintain"
)

func TestRootLeavesADirectoryStoreToItsOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it takes root")
	}
	asOrdinaryUser(t)
	f := newFixture(t, files{"a": "by the pod"})
	f.save()

	check(t, syscall.Seteuid(0))
	byRoot := []*fixture{f.otherPod(files{"a": "by root"}), f.otherRun("new", files{"b": "b"})}
	for _, operator := range byRoot {
		operator.save()
		check(t, maintain.Pin(t.Context(), operator.run, 0))
	}
	want := byRoot[0].tree()
	check(t, syscall.Seteuid(65534))
	f.wantGeneration(2, want)
	for _, operator := range byRoot {
		operator.wantWholeStore()
		check(t, maintain.Unpin(t.Context(), operator.run, 0))
	}

	check(t, syscall.Seteuid(0))
	check(t, syscall.Seteuid(65533))
	_, err := f.run.Generations(t.Context())
	check(t, syscall.Seteuid(0))
	wantErrorOf(t, err, os.ErrPermission)
}
