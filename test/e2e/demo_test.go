package e2e_test

import (
	"strings"
	"testing"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	out, err := binary.Command(t, nil, "demo").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	rest := string(out)
	for _, want := range []string{"the turn is lost", "recovery=retry attempt=1/3", "recovery=resume attempt=2/3", "so the errors add up", "restored generation", "byte for byte", "Run demo finished", "saved 1 model call", "write total.go", "not finished (overloaded)", "run finished"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing, or out of order:\n%s", want, out)
		}
	}
}
