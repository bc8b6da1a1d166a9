package run

import (
	"fmt"
	"testing"
)

func TestTheCodeOfAnAgentThatWeEndedSaysNothing(t *testing.T) {
	for _, code := range []int{0, 1, 130, 137, 141, 143} {
		h := fold(t, fmt.Sprintf(`
			"start":{}
			"launch":{"supervised":true}
			"release":{"step":1}
			"exit":{"code":%d,"for":"hung"}`, code))
		if v := h.byExit(); v.State != Failed || v.Cause != CauseHung {
			t.Errorf("with code %d: %+v", code, v)
		}
	}
}
