package recovery_test

import (
	"fmt"

	"agent-sidecar/recovery"
)

// Retries and resumes draw on one budget.
func Example() {
	budget := recovery.Budget{Max: 2, MayResume: true}
	for _, delivered := range []bool{false, true, true} {
		d := recovery.Decide(budget, recovery.Situation{
			Failure:   recovery.Failure{Recoverable: true},
			Delivered: delivered,
		})
		if d.Action == recovery.GiveUp {
			fmt.Println("give up:", d.Reason)
			break
		}
		fmt.Println(d.Action, "after", d.Wait)
		budget = budget.Spend()
	}
	// Output:
	// retry after 500ms
	// resume after 1s
	// give up: budget_exhausted
}
