package report

import (
	"bufio"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"strings"
	"time"
)

// The page is static. Its script reads the report from a JSON element, and puts
// every string in as text. (A template package would also keep the linker from
// dropping unused methods anywhere in the program.)
var (
	//go:embed page/page.html
	pageMarkup string
	//go:embed page/page.css
	pageStyle string
	//go:embed page/text.js
	textScript string
	//go:embed page/diff.js
	diffScript string
	//go:embed page/steps.js
	stepsScript string
	//go:embed page/timeline.js
	timelineScript string
	//go:embed page/bill.js
	billScript string
	//go:embed page/page.js
	pageScript string
)

// TraceID stands for a trace's id in the pattern of its URL.
const TraceID = "{trace_id}"

// WriteHTML writes one page that needs nothing else. traceURL is "", or an http(s) URL that holds [TraceID].
func (r *Report) WriteHTML(w io.Writer, traceURL string) error {
	script := "\"use strict\";\n" + textScript + diffScript + stepsScript + timelineScript + billScript + pageScript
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
	if err := r.writeData(out, traceURL); err != nil {
		return err
	}
	// Some CI servers show an attachment with its scripts turned off.
	var text strings.Builder
	r.WriteText(&text)
	fmt.Fprintf(out, "</script>\n<script>%s</script>\n<pre id=\"plain\">%s</pre>\n</html>\n", script, html.EscapeString(text.String()))
	return out.Flush()
}

// writeData encodes the steps one by one, so that the page is never all in memory. The encoder escapes <, so no string can close the element.
func (r *Report) writeData(out *bufio.Writer, traceURL string) error {
	rest, err := json.Marshal(struct {
		*Report
		Steps       []Step    `json:"steps,omitempty"`
		Written     time.Time `json:"written"`
		CommandText string    `json:"command_text"`
		NotRecorded string    `json:"not_recorded"`
		TraceURL    string    `json:"trace_url"`
		OneMachine  bool      `json:"one_machine"`
	}{r, nil, time.Now(), CommandText(r.Command), notRecorded, traceURL, r.onOneMachine()})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `%s,"steps":[`, rest[:len(rest)-1])
	for i := 0; i < len(r.Steps) && err == nil; i++ {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		err = json.NewEncoder(out).Encode(&r.Steps[i])
	}
	fmt.Fprint(out, "]}")
	return err
}

func hashOf(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
