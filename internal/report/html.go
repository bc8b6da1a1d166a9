package report

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
)

// The page is static. Its script reads the report from a JSON element, and puts
// every string in as text. (A template package would also keep the linker from
// dropping unused methods anywhere in the program.)
var (
	//go:embed page/page.html
	pageMarkup string
	//go:embed page/page.css
	pageStyle string
	//go:embed page/timeline.js
	timelineScript string
	//go:embed page/bill.js
	billScript string
	//go:embed page/page.js
	pageScript string
)

// These keep a page small enough to attach to a ticket.
const (
	maxStepDiff = 256 << 10
	maxPageDiff = 16 << 20
)

// TraceID stands for a trace's id in the pattern of its URL.
const TraceID = "{trace_id}"

// AddDiffs gives the steps their diffs. Where there is no room for all, the newest get theirs.
func (r *Report) AddDiffs(ctx context.Context) error {
	room := maxPageDiff
	for i := range slices.Backward(r.Steps) {
		size, err := r.AddDiff(ctx, &r.Steps[i], min(room, maxStepDiff))
		if err != nil {
			return err
		}
		room -= size
	}
	return nil
}

// WriteHTML writes one page that needs nothing else. traceURL is "", or an http(s) URL that holds [TraceID].
func (r *Report) WriteHTML(w io.Writer, traceURL string) error {
	script := "\"use strict\";\n" + timelineScript + billScript + pageScript
	out := bufio.NewWriter(w)
	// Browsers allow the page its own script and style, and no request at all.
	fmt.Fprintf(out, `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src '%s'; style-src '%s'; img-src data:; base-uri 'none'; form-action 'none'">
<title>%s %s</title>
<style>%s</style>
%s`, hashOf(script), hashOf(pageStyle), html.EscapeString(r.RunID), r.State, pageStyle, pageMarkup)

	fmt.Fprint(out, `<script type="application/json" id="data">`)
	// The encoder escapes <, so no string can close the element.
	err := json.NewEncoder(out).Encode(struct {
		*Report
		CommandText string `json:"command_text"`
		TraceURL    string `json:"trace_url"`
	}{r, CommandText(r.Command), traceURL})
	if err != nil {
		return err
	}
	// Some CI servers show an attachment with its scripts turned off.
	var text strings.Builder
	r.WriteText(&text)
	fmt.Fprintf(out, "</script>\n<script>%s</script>\n<pre id=\"plain\">%s</pre>\n</html>\n", script, html.EscapeString(text.String()))
	return out.Flush()
}

func hashOf(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
