package storedrun

import (
	"strings"
	"testing"
	"time"
)

const totalBefore = `package billing

// Total returns what an invoice comes to, in cents.
func Total(lines []Line) int64 {
	var cents int64
	for _, line := range lines {
		cents += round(line.Price * line.Quantity)
	}
	return cents
}
`

// Sample is an invented run with a little of everything: subagents, recoveries,
// a file of secrets, a pod that dies in a deploy, and one that finishes the job.
func Sample(t testing.TB) *Run {
	const main, tests, callers = "5f0c2a9e", "5f0c2a9e/tests", "5f0c2a9e/callers"
	s := time.Second
	r := New(t, "fix-invoice-totals", map[string]string{"billing/total.go": totalBefore, "CHANGELOG.md": "# Changes\n"})
	r.Command = []string{"claude", "-p", "Invoice totals are a cent off. Fix that, and deploy to staging."}
	bash := func(conversation, command string, thought, took time.Duration) Step {
		return Step{Conversation: conversation, Tool: "Bash", Arguments: `{"command":"` + command + `"}`, Thought: thought, Took: took}
	}

	r.Start("agent-7d9f4-x2kqp")
	failing := bash(main, "go test ./billing/...", 6*s, 14*s)
	failing.Failed = true
	r.Step(failing)
	r.Step(Step{Conversation: main, Tool: "Edit", Arguments: `{"file_path":"billing/total.go"}`, Thought: 13 * s, Cause: "reset", Files: map[string]string{
		"billing/total.go": strings.NewReplacer("cents int64", "exact float64", "cents += round(line.Price * line.Quantity)", "exact += line.Price * line.Quantity",
			"return cents", "return round(exact)").Replace(totalBefore),
	}})
	resume := r.Now
	r.Step(bash(callers, "git grep -n 'billing.Total('", 7*s, 2*s))
	r.Step(Step{Conversation: callers, Tool: "Read", Arguments: `{"file_path":"api/invoice.go"}`, Thought: 9 * s})
	r.Step(bash(callers, "go vet ./api/...", 8*s, 11*s))
	r.Step(Step{Conversation: callers, Thought: 10 * s})
	r.Now = resume.Add(2 * s)
	r.Step(Step{Conversation: tests, Tool: "Write", Arguments: `{"file_path":"billing/total_test.go"}`, Thought: 21 * s, Files: map[string]string{
		"billing/total_test.go": "package billing\n\nfunc TestTotalRoundsOnce(t *testing.T) {\n\twant(t, Total(thirds), 100)\n}\n",
	}})
	r.Step(bash(tests, "go test ./...", 5*s, 26*s))
	r.Step(Step{Conversation: tests, Thought: 6 * s})
	r.Step(Step{Conversation: main, Tool: "Write", Arguments: `{"file_path":".env","content":"STAGING_TOKEN=hunter2\n"}`, Thought: 8 * s, Files: map[string]string{".env": "STAGING_TOKEN=hunter2\n"}})
	r.Save()
	deploy := bash(main, "./deploy.sh staging", 5*s, 19*s)
	deploy.Unfinished = true
	r.Step(deploy)
	r.Die()

	r.Now = r.Now.Add(time.Minute)
	r.Start("agent-7d9f4-m8wzt")
	check := bash(main, "kubectl -n staging rollout status deploy/billing", 7*s, 16*s)
	check.Cause = "overloaded"
	r.Step(check)
	r.Step(Step{Conversation: main, Tool: "Edit", Arguments: `{"file_path":"CHANGELOG.md"}`, Thought: 9 * s, Files: map[string]string{"CHANGELOG.md": "# Changes\n\n- Round an invoice once.\n"}})
	r.Step(Step{Conversation: main, Thought: 12 * s})
	r.Stop(0)
	return r
}
