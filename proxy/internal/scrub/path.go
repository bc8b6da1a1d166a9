package scrub

import (
	"regexp"
	"strings"
)

// apiSegment matches what providers name their endpoints and their objects, and what is too short to say anything.
var apiSegment = regexp.MustCompile(`^(?:[A-Za-z0-9]{0,2}|v[0-9](?:alpha|beta)[0-9]?|api|upload|download|anthropic|openai|gemini|` +
	`messages|chat|completions|responses|conversations|items|input_items|count_tokens|cancel|realtime|embeddings|moderations|` +
	`models|tunedModels|files|uploads|content|batches|results|cachedContents|vector_stores|containers|skills|assistants|threads|` +
	`interactions|generations|images|audio|videos|evals|fine_tuning|jobs|organizations?|projects|workspaces|users|members|invites|(?:admin_)?api_keys|` +
	`keys?|credits|usage|usage_report|costs|cost_report|` +
	`(?:file|batch|msgbatch|resp|conv|vs|cntr|ftjob|proj|wrkspc|asst|thread)[_-][A-Za-z0-9]+)$`)

// Path returns the start of a request's path, with a * for each segment that the agent may have made up.
func Path(path string) string {
	const most, longest = 12, 64
	segments := strings.SplitN(path, "/", most)
	for i, segment := range segments {
		if len(segment) > longest || !apiSegment.MatchString(segment) {
			segments[i] = "*"
		}
	}
	return strings.Clone(strings.Join(segments, "/"))
}
