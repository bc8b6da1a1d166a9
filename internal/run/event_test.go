package run

import (
	"reflect"
	"testing"
	"time"
)

// Only a generation and a start name steps otherwise, and none comes before the journal is read.
func TestEveryKindOfEventIsRenumbered(t *testing.T) {
	for field := range reflect.TypeFor[Event]().Fields() {
		if field.Type.Kind() != reflect.Pointer || field.Type.Elem().Kind() != reflect.Struct {
			continue
		}
		var e Event
		body := reflect.New(field.Type.Elem())
		reflect.ValueOf(&e).Elem().FieldByIndex(field.Index).Set(body)
		if step := body.Elem().FieldByName("Step"); step.IsValid() {
			step.SetInt(2)
			if e.after(10); step.Int() != 12 {
				t.Errorf("step 2 of %s became %d, after 10 others", field.Name, step.Int())
			}
		}
	}
}

func TestAPodThatDiesJustAfterACommitLeavesItsChangesKnown(t *testing.T) {
	for _, lands := range []bool{true, false} {
		inBubble(t, Options{}, func(p *pod) {
			p.remote = true
			c, err := p.release(tool{arguments: shell("make")})
			p.must(err)
			time.Sleep(time.Second)
			p.must(p.ask(c))
			generation, steps := p.generation, p.steps
			p.Storing(p.t.Context(), p.commit("made"))
			if p.kill(); !lands {
				p.generation, p.steps = generation, steps
			}
			step := p.successor(Options{}).history().Step(1)
			if known := len(step.Changes) == 1 && step.After == 2; known != lands {
				t.Errorf("the record was written: %t; the step is %+v", lands, step)
			}
		})
	}
}
