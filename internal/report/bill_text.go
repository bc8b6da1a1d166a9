package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/price"
)

// maxBillRows is how many of a list the text shows. The JSON has all.
const maxBillRows = 5

func (r *Report) writeBill(w io.Writer) {
	if r.Priced > 0 {
		r.writeSpending(w)
	}
	r.writeCacheBreaks(w)
	if len(r.CostlyResults) > 0 {
		fmt.Fprintln(w, "Results that cost most, as input to the calls after them:")
		table := plain.Table(w)
		for _, c := range r.CostlyResults[:min(len(r.CostlyResults), maxBillRows)] {
			fmt.Fprintf(table, "  step %d\t%s\t%s, about %s, in %s\t%s\n", c.Step, dollarsOrDash(c.USD), plain.Bytes(int64(c.Bytes)),
				plain.Count(c.Tokens, "token"), plain.Count(c.Calls, "call"), Call{Name: c.Tool, Gist: c.Gist}.text(60))
		}
		table.Flush()
		fmt.Fprintln(w)
	}
	if len(r.Context) > 1 {
		peak := slices.MaxFunc(r.Context, func(a, b ContextSize) int { return cmp.Compare(a.Tokens, b.Tokens) }).Tokens
		fmt.Fprintf(w, "Context, call by call: %s tokens at first, %s at most, %s at the end\n  %s\n\n", humanize.Comma(r.Context[0].Tokens),
			humanize.Comma(peak), humanize.Comma(r.Context[len(r.Context)-1].Tokens), sparkline(r.Context, peak))
	}
}

func dollarsOrDash(usd float64) string {
	if usd == 0 {
		return "-"
	}
	return price.Dollars(usd)
}

func (r *Report) writeSpending(w io.Writer) {
	heads := []string{"UNCACHED INPUT", "CACHE WRITES", "CACHE READS", "OUTPUT", "SERVER TOOLS", "THROWN AWAY", "OTHER"}
	total := r.Spending.parts()
	table := plain.Table(w)
	row := func(name, cost string, cell func(part int) string) {
		cells := []string{"  " + name, cost}
		for i := range heads {
			if *total[i] > 0 {
				cells = append(cells, cell(i))
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	share := func(kind string, s Share) {
		row(kind+plain.Clip(s.Name, 48), s.ShortCost(), func(i int) string { return dollarsOrDash(*s.Spending.parts()[i]) })
	}
	fmt.Fprintln(w, "Where the money went:")
	row("", "COST", func(i int) string { return heads[i] })
	share("", Share{Name: "all", Usage: r.Usage, Spending: r.Spending})
	for i, list := range [][]Share{r.ByModel, r.ByConversation} {
		kind := []string{"model ", "conversation "}[i]
		for _, s := range list[:min(len(list), maxBillRows)] {
			if i == 0 || len(list) > 1 {
				share(kind, s)
			}
		}
		if len(list) > maxBillRows {
			row(fmt.Sprintf("and %d more; see --json", len(list)-maxBillRows), "", func(int) string { return "" })
		}
	}
	table.Flush()
	fmt.Fprintln(w)
}

func (r *Report) writeCacheBreaks(w io.Writer) {
	if len(r.CacheBreaks) == 0 {
		return
	}
	usd := func(b CacheBreak) float64 { return *cmp.Or(b.USD, new(0.0)) }
	var sum float64
	for _, b := range r.CacheBreaks {
		sum += usd(b)
	}
	fmt.Fprintf(w, "Cache breaks: %s paid again for a cached prompt", plain.Count(len(r.CacheBreaks), "call"))
	if sum > 0 {
		fmt.Fprintf(w, ", %s in all", price.Dollars(sum))
	}
	shown := r.CacheBreaks
	if len(shown) > maxBillRows {
		fmt.Fprint(w, "; the dearest were")
		shown = slices.SortedStableFunc(slices.Values(shown), func(a, b CacheBreak) int { return cmp.Compare(usd(b), usd(a)) })[:maxBillRows]
	}
	fmt.Fprintln(w, ":")
	table := plain.Table(w)
	for _, b := range shown {
		where := fmt.Sprint("step ", b.Step)
		if b.Step == 0 {
			where = "at " + elapsed(r.Started, b.Time)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s: %s\n", where, dollarsOrDash(usd(b)), plain.Count(b.Tokens, "token"), b.Cause, plain.Line(b.Detail))
	}
	table.Flush()
	fmt.Fprintln(w)
}

// sparkline gives each column the largest of its calls.
func sparkline(sizes []ContextSize, peak int64) string {
	const width = 72
	bars := []rune("▁▂▃▄▅▆▇█")
	line := make([]rune, min(len(sizes), width))
	for i, size := range sizes {
		column := i * len(line) / len(sizes)
		line[column] = max(line[column], bars[int(float64(size.Tokens)/float64(peak)*float64(len(bars)-1)+0.5)])
	}
	return string(line)
}
