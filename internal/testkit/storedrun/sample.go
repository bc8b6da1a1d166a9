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
	const task = "Invoice totals are a cent off. Fix that, and deploy to staging."
	r.Command = []string{"claude", "-p", task}
	bash := func(conversation, command string, thought, took time.Duration) Step {
		return Step{Conversation: conversation, Tool: "Bash", Arguments: `{"command":"` + command + `"}`, Thought: thought, Took: took}
	}

	r.Start("agent-7d9f4-x2kqp")
	failing := bash(main, "go test ./billing/...", 6*s, 14*s)
	failing.Prompt, failing.Words, failing.Failed = task, "First I will see what fails.", true
	failing.Result = "--- FAIL: TestTotal\n    total_test.go:18: got 99 cents, want 100"
	r.Step(failing)
	r.Step(Step{Conversation: main, Words: "Each line is rounded by itself, so the errors add up. The sum should be rounded once.", Result: "The file has been updated.",
		Tool: "Edit", Arguments: `{"file_path":"billing/total.go"}`, Thought: 13 * s, Cause: "reset", Files: map[string]string{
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
	check.Prompt, check.Words = "This run has moved to a new machine. Go on with the task.", "The deploy may have run, so I will look before I repeat it."
	check.Cause, check.Result = "overloaded", `deployment "billing" successfully rolled out`
	r.Step(check)
	r.Step(Step{Conversation: main, Tool: "Edit", Arguments: `{"file_path":"CHANGELOG.md"}`, Thought: 9 * s, Files: map[string]string{"CHANGELOG.md": "# Changes\n\n- Round an invoice once.\n"}})
	r.Step(Step{Conversation: main, Thought: 12 * s, Words: "Totals were rounded for each line, and are now rounded once. The tests pass, and staging runs the fix."})
	r.Stop(0)
	return r
}
