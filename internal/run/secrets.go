package run

import (
	"slices"
	"strings"
	"sync"

	"agent-sidecar/internal/secret"
)

const (
	// maxArguments is how much of a call's arguments is kept, and maxCommand how much of the agent's command line.
	maxArguments = 2 << 10
	maxCommand   = 2 << 10
	ellipsis     = "..."
	// maxMarks bounds the secrets that a summary tells of.
	maxMarks = 1024
)

// Shown returns the call as it may be shown. An earlier release stored it with
// its secrets, and any release may have learned of more since.
func (c ToolCall) Shown(secrets *secret.Set) ToolCall {
	lost := c.Size - len(c.Arguments)
	switch {
	case secrets == nil || c.Arguments == "":
		return c
	case c.Masked:
		c.Arguments = secrets.Values(c.Arguments)
	case lost > 0:
		c.Arguments = secrets.CutArguments(c.Arguments)
	default:
		c.Arguments = secrets.Arguments(c.Arguments)
	}
	c.Size, c.Masked = len(c.Arguments)+lost, true
	return c
}

// setCommand keeps the start of the agent's command line, masked. Without
// arguments it keeps only the program, since they often hold the prompt.
func (s *Start) setCommand(argv []string, arguments bool, secrets *secret.Set) {
	if argv = secrets.Command(argv); !arguments {
		argv = argv[:min(len(argv), 1)]
	}
	s.Masked = true
	room := maxCommand
	for _, word := range argv {
		if len(word) >= room {
			s.Command = append(s.Command, strings.ToValidUTF8(word[:room], "")+ellipsis)
			return
		}
		s.Command, room = append(s.Command, word), room-len(word)-1
	}
}

// ShownCommand returns the command line as it may be shown.
func (s *Start) ShownCommand(secrets *secret.Set) []string {
	argv := append([]string{}, s.Command...)
	if size := len(strings.Join(argv, " ")); size > maxCommand-len(ellipsis) {
		last := &argv[len(argv)-1]
		if start, cut := strings.CutSuffix(*last, ellipsis); cut {
			*last = secrets.CutText(start) + ellipsis
		}
	}
	return secrets.Command(argv)
}

// Mask makes a history fit to be shown, and adds to secrets all that it knows of them.
func (h *History) Mask(secrets *secret.Set) {
	if secrets == nil {
		return
	}
	secrets.AddMarks(slices.Concat(h.secrets, h.Secrets))
	// A value that a late call gives away may stand bare in an early one, so what was stored unmasked is gone over twice.
	for _, masked := range []bool{false, true} {
		for _, pod := range h.Pods {
			pod.Command = pod.ShownCommand(secrets)
		}
		var parts sync.WaitGroup
		for steps := range slices.Chunk(h.Steps, 1000) {
			parts.Go(func() {
				for _, step := range steps {
					for i, call := range step.Tools {
						if call.Masked == masked {
							step.Tools[i] = call.Shown(secrets)
						}
					}
				}
			})
		}
		parts.Wait()
	}
}
