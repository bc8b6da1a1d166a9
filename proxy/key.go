package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/scrub"
)

// KeyUse says what became of a route's own key on a request that is no model call.
type KeyUse string

// The uses.
const (
	KeyAdded    KeyUse = "added"
	KeyWithheld KeyUse = "withheld" // the request went with the agent's own credentials
)

// A dialect knows a call by how its path ends. A key needs all of the path that the agent chose to be known.
const (
	pathName = `[\w@-][\w.@:-]*`
	apiBase  = `^(/(api|openai|anthropic|gemini|compatible-mode|inference))*(/v\d\w*)?(/openai)?` +
		`(/deployments/` + pathName + `|/projects/` + pathName + `/locations/` + pathName + `(/endpoints/openapi)?)?(/publishers/` + pathName + `)?`
)

var (
	modelCall = regexp.MustCompile(apiBase + `(/messages(/count_tokens)?|/(chat/)?completions|/embeddings|/responses(/compact|/input_tokens)?` +
		`|(/(models|tunedModels|endpoints)/` + pathName + `)?:((stream)?[gG]enerateContent|countTokens|computeTokens|embedContent|batchEmbedContents)` +
		`|/models/` + pathName + `:(predict|(streamR|r)awPredict)` +
		`|/model/(` + pathName + `|arn:[\w:-]+(/|%2[fF])` + pathName + `)/(invoke(-with-response-stream)?|converse(-stream)?|count-tokens)` +
		`|/(ai|agent-mode-evals)/(multi-agent|passive-suggestions))$`)
	modelList = regexp.MustCompile(apiBase + `/models(/` + pathName + `)?$`)
	// samePath undoes the differences that no server makes anything of.
	samePath = strings.NewReplacer("%3A", ":", "%3a", ":", "%40", "@", "//", "/")

	// A server may end the path at one of these, short of the part that made it a model's.
	pathBreak      = regexp.MustCompile(`(?i);|%(3b|3f|23|00|25)`)
	overrideHeader = regexp.MustCompile(`(?i)^x.(http.method(.override)?|method.override|(original|rewrite).ur[il])$`)
	overrideQuery  = regexp.MustCompile(`(?i)(^|[&;])(_method|\$httpMethod|x.http.method.override)=`)
)

// noteKeyUse decides what a request gets of the route's key, and records that unless it is a model call.
func (in *inbound) noteKeyUse(req *http.Request) {
	if !slices.ContainsFunc(in.route.targets, (*target).hasKey) {
		return
	}
	path, plain := samePath.Replace(strings.TrimPrefix(req.URL.EscapedPath(), in.route.Prefix)), !disguised(req)
	switch {
	case plain && req.Method == http.MethodPost && (modelCall.MatchString(path) || strings.Trim(path, "/") == "" && !in.passthrough()):
		return
	case in.route.KeyForAnyRequest, plain && req.Method == http.MethodGet && modelList.MatchString(path):
		in.record.Key = KeyAdded
	default:
		in.record.Key = KeyWithheld
	}
	in.record.Path = scrub.Path(req.URL.EscapedPath())
}

// disguised reports whether a server could read another path or method in the request.
func disguised(req *http.Request) bool {
	for name := range req.Header {
		if (name[0] == 'X' || name[0] == 'x') && overrideHeader.MatchString(name) {
			return true
		}
	}
	query, err := url.QueryUnescape(req.URL.RawQuery)
	return err != nil || overrideQuery.MatchString(query) || pathBreak.MatchString(req.URL.EscapedPath())
}

func (u Upstream) hasKey() bool { return u.Key != "" || u.KeyFile != "" }
