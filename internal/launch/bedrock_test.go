package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/config"
)

func TestBedrocksVariablesLeadToTheSamePlaceThroughTheSidecar(t *testing.T) {
	public := func(region string) [3]string {
		return [3]string{runtimeURL(region), runtimeURL(region), "https://bedrock-mantle." + region + ".api.aws/anthropic"}
	}
	butForAWS := func(url string, rest [3]string) [3]string { return [3]string{url, rest[1], rest[2]} }
	const untouched = ""
	for name, c := range map[string]struct {
		environ           []string
		profile, upstream string
		routes            []config.Route
		want              [3]string // for AWS's SDKs, Anthropic's, and Mantle
	}{
		"no settings":                {want: public("us-east-1")},
		"a region":                   {environ: []string{"AWS_DEFAULT_REGION=eu-west-1"}, want: public("eu-west-1")},
		"the region of other stores": {environ: []string{"AWS_REGION=auto"}, want: public("us-east-1")},
		"a profile's region and endpoint": {
			environ: []string{"AWS_PROFILE=work"},
			profile: "[profile work]\nregion = eu-west-3\nservices = ours\n[services ours]\nbedrock_runtime =\n  endpoint_url = https://vpc/\n",
			want:    butForAWS("https://vpc", public("eu-west-3")),
		},
		"a gateway for each": {
			environ: []string{awsRuntimeVariable + "=https://a/x", runtimeVariable + "=https://b", mantleVariable + "=https://c/anthropic/"},
			want:    [3]string{"https://a/x", "https://b", "https://c/anthropic"},
		},
		"FIPS, with which SDKs take no endpoint":            {profile: "[default]\nuse_fips_endpoint = true\n", want: butForAWS(untouched, public("us-east-1"))},
		"an API key, which some send over HTTPS only":       {environ: []string{"AWS_BEARER_TOKEN_BEDROCK=key", "AWS_REGION=eu-west-1"}, want: butForAWS(untouched, public("eu-west-1"))},
		"an API key that went over HTTP before":             {environ: []string{"AWS_BEARER_TOKEN_BEDROCK=key", "AWS_ENDPOINT_URL=http://llm"}, want: butForAWS("http://llm", public("us-east-1"))},
		"an endpoint that is no URL":                        {environ: []string{"AWS_ENDPOINT_URL=localhost:9000"}, want: butForAWS(untouched, public("us-east-1"))},
		"a role, of which each process has its own session": {profile: "[default]\nrole_arn = arn:aws:iam::1:role/r\ncredential_source = Environment\n"},
		"one upstream": {upstream: "http://llm", want: [3]string{"http://llm", "http://llm", "http://llm/anthropic"}},
		"a route of the file": {
			routes: []config.Route{{Name: "bedrock", Prefix: "/aws/", Upstream: config.Upstream{URL: "https://file"}}}, environ: []string{runtimeVariable + "=https://b"},
			want: [3]string{"https://file", "https://file", public("us-east-1")[2]},
		},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "config")
			if err := os.WriteFile(file, []byte(c.profile), 0o600); err != nil {
				t.Fatal(err)
			}
			cfg := config.Default()
			cfg.Upstream.URL, cfg.Routes = c.upstream, c.routes
			paths := NewGateways(&cfg, append(c.environ, "HOME="+t.TempDir(), "AWS_CONFIG_FILE="+file)).paths
			options, err := cfg.ProxyOptions(nil)
			if err == nil {
				err = options.Validate()
			}
			if err != nil {
				t.Fatal(err)
			}
			var got [3]string
			for i, variable := range []string{awsRuntimeVariable, runtimeVariable, mantleVariable} {
				path, set := paths[variable]
				for _, r := range options.Routes {
					if rest, ok := strings.CutPrefix(path+"/", strings.TrimSuffix(r.Prefix, "/")+"/"); ok && set {
						got[i] = strings.TrimSuffix(r.Upstream.URL+"/"+rest, "/")
						if r.AWSFollow != strings.Contains(r.Upstream.URL, "//bedrock-") || r.AWSResign == nil {
							t.Errorf("the route is %+v", r)
						}
					}
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
