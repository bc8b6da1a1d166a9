package probe

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"agent-sidecar/internal/plain"
	"agent-sidecar/proxy"
)

// Report is what a probe found.
type Report struct {
	Model    string         `json:"model"`
	Upstream string         `json:"upstream"`
	Protocol proxy.Protocol `json:"protocol"`
	// Summary has a row for each task, and then one for "all".
	Summary []Row   `json:"summary"`
	Spent   Bill    `json:"spent"`
	Trials  []Trial `json:"trials"`

	uncutAnswers []Trial // the answers that were not cut
}

// Row sums up the cuts of one task.
type Row struct {
	Task     Task            `json:"task"`
	Cuts     int             `json:"cuts"`
	Outcomes map[Outcome]int `json:"outcomes"`
	Damaged  int             `json:"damaged"`
	// Whole and Cut are the mean cost of an answer without a cut, and with one.
	Whole   Bill    `json:"whole"`
	Cut     Bill    `json:"cut"`
	Seconds float64 `json:"median_seconds_lost"`
}

const all Task = "all"

var outcomes = []Outcome{Resent, Exact, Joined, AskedAgain, Failed}

func (r *Report) sum(tasks []Task) {
	for _, task := range append(slices.Clone(tasks), all) {
		other := func(t Trial) bool { return task != all && t.Task != task }
		trials := slices.DeleteFunc(slices.Clone(r.Trials), other)
		if len(trials) == 0 {
			continue
		}
		row := Row{Task: task, Cuts: len(trials), Outcomes: map[Outcome]int{}}
		row.Cut, row.Whole = mean(trials), mean(slices.DeleteFunc(slices.Clone(r.uncutAnswers), other))
		var seconds []float64
		for _, t := range trials {
			row.Outcomes[t.Outcome]++
			if seconds = append(seconds, t.Seconds); t.Damage != "" {
				row.Damaged++
			}
		}
		slices.Sort(seconds)
		row.Seconds = seconds[len(seconds)/2]
		r.Summary = append(r.Summary, row)
	}
}

func mean(trials []Trial) (sum Bill) {
	for _, t := range trials {
		sum.add(t.Bill)
	}
	return Bill{Tokens: sum.Tokens / int64(len(trials)), USD: sum.USD / float64(len(trials))}
}

// Damaged counts the answers that passed as whole and were not.
func (r Report) Damaged() int {
	if len(r.Summary) == 0 {
		return 0
	}
	return r.Summary[len(r.Summary)-1].Damaged
}

// Text returns the report for a terminal. With joins, it shows the words around each cut.
func (r Report) Text(joins bool) string {
	var b strings.Builder
	for i, t := range r.Trials {
		if t.Damage != "" || joins && t.Outcome != Resent {
			t.show(&b, i+1)
		}
	}
	fmt.Fprintf(&b, "%s at %s, by the %s protocol\n\n", plain.Line(r.Model), r.Upstream, r.Protocol)
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TASK\tCUTS\tRESENT\tEXACT\tJOINED\tASKED AGAIN\tFAILED\tTOKENS WHOLE\tTOKENS CUT\tTIME LOST")
	for _, row := range r.Summary {
		fmt.Fprintf(table, "%s\t%d", row.Task, row.Cuts)
		for _, outcome := range outcomes {
			fmt.Fprintf(table, "\t%d (%.0f%%)", row.Outcomes[outcome], 100*float64(row.Outcomes[outcome])/float64(row.Cuts))
		}
		fmt.Fprintf(table, "\t%d\t%d\t%.1fs\n", row.Whole.Tokens, row.Cut.Tokens, row.Seconds)
	}
	_ = table.Flush()

	methods, failures := map[string]int{}, map[string]int{}
	for _, t := range r.Trials {
		for _, recovery := range t.Recoveries {
			if methods[string(recovery.Method)]++; recovery.Failure != "" {
				failures[recovery.Failure]++
			}
		}
	}
	printCounts(&b, "Recoveries, by method", methods)
	printCounts(&b, "Recoveries that failed", failures)

	if total := r.Summary[len(r.Summary)-1]; r.Spent.USD > 0 {
		fmt.Fprintf(&b, "\nAn answer cost $%.5f whole and $%.5f with a cut. The probe used %d tokens, about $%.4f.\n",
			total.Whole.USD, total.Cut.USD, r.Spent.Tokens, r.Spent.USD)
	} else {
		fmt.Fprintf(&b, "\nThe probe used %d tokens. The model's price is not known.\n", r.Spent.Tokens)
	}
	if !joins {
		b.WriteString("Add --joins to read the words around each cut.\n")
	}
	return b.String()
}

func printCounts(b *strings.Builder, title string, counts map[string]int) {
	if len(counts) > 0 {
		fmt.Fprintf(b, "\n%s:\n", title)
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(b, "%5d  %s\n", counts[name], plain.Line(name))
	}
}

func (t Trial) show(b *strings.Builder, number int) {
	const context = 60
	before := []rune(t.Before)
	fmt.Fprintf(b, "%d. %s, %s\n", number, t.Task, t.Outcome)
	fmt.Fprintf(b, "   %s‖%s\n", plain.Line(string(before[max(len(before)-context, 0):])), plain.Clip(t.After, context))
	for _, r := range t.Recoveries {
		if r.Failure != "" {
			fmt.Fprintf(b, "   rejected: %s\n", plain.Clip(r.Text, 2*context))
		}
	}
	if t.Damage != "" {
		fmt.Fprintf(b, "   DAMAGED: %s\n", t.Damage)
	}
	b.WriteString("\n")
}
