package checkpoint

import (
	"os"
	"syscall"
	"testing"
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
		check(t, operator.run.Pin(t.Context(), 0))
	}
	want := byRoot[0].tree()
	check(t, syscall.Seteuid(65534))
	f.wantGeneration(2, want)
	for _, operator := range byRoot {
		operator.wantWholeStore()
		check(t, operator.run.Unpin(t.Context(), 0))
	}

	check(t, syscall.Seteuid(0))
	check(t, syscall.Seteuid(65533))
	_, err := f.run.Generations(t.Context())
	check(t, syscall.Seteuid(0))
	wantErrorOf(t, err, os.ErrPermission)
}
