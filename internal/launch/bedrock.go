package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"

	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy"
)

const (
	awsRuntimeVariable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
	runtimeVariable    = "ANTHROPIC_BEDROCK_BASE_URL"
	bearerVariable     = "AWS_BEARER_TOKEN_BEDROCK"
	mantleVariable     = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
)

// adoptAWS is the Bedrock of [agents.Sidecar]. It adds to the routes.
func (g *Gateways) adoptAWS(environ agents.Env) (urls map[string]string, credentialCommand string) {
	get := environ.Get
	// As in AWS's SDK for JavaScript, a profile comes before keys.
	from := proxy.AWSCredentials{Profile: get("AWS_PROFILE")}
	if from.Profile == "" {
		from.AccessKeyID, from.SecretAccessKey, from.SessionToken = get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY"), get("AWS_SESSION_TOKEN")
	}
	g.cfg.AgentAWS = &from
	settings := readAWS(environ)
	if settings.ownSessions && get(bearerVariable) == "" {
		// The sidecar knows its requests by these keys, and signs them as the profile that it would have used.
		from.StandIn.AccessKeyID, from.StandIn.SecretAccessKey, from.StandIn.SessionToken = "SIDECAR", rand.Text(), rand.Text()
		credentialCommand = fmt.Sprintf(`echo '{"Credentials":{"AccessKeyId":%q,"SecretAccessKey":%q,"SessionToken":%q}}'`,
			from.StandIn.AccessKeyID, from.StandIn.SecretAccessKey, from.StandIn.SessionToken)
		settings.ownSessions = false
	}
	urls = g.routeBedrock(settings, environ)
	for variable, path := range urls {
		urls[variable] = g.base + path
	}
	return urls, credentialCommand
}

// routeBedrock gives each of Bedrock's variables a path to where its clients would have gone.
// One that cannot be given any is left out.
func (g *Gateways) routeBedrock(settings awsSettings, environ agents.Env) map[string]string {
	paths := map[string]string{}
	_, _, routed := g.chosen("bedrock")
	hasKey := environ.Get(bearerVariable) != ""
	if settings.ownSessions && !hasKey && !routed {
		return paths
	}
	// It is the default of Anthropic's clients. A signed request brings its own region.
	region := cmp.Or(settings.region, "us-east-1")
	// A client that is given no server uses the public one, with tail after it.
	add := func(variable, name, given, public, tail string) {
		prefix, upstream, chosen := g.chosen(name)
		given = strings.TrimRight(strings.TrimSpace(given), "/")
		switch u, err := url.Parse(given); {
		case chosen && strings.HasSuffix(strings.TrimRight(upstream, "/"), tail):
			paths[variable] = prefix
		case chosen:
			paths[variable] = prefix + tail
		case given == "":
			paths[variable] = g.route(name, public, true) + tail
		case err == nil && routable(u):
			paths[variable] = g.route(name, given, false)
		}
	}
	// AWS's SDKs for Python and Go send an API key over HTTPS only, and would stop working.
	needsTLS := hasKey && !strings.HasPrefix(settings.endpoint, "http://")
	if !settings.fixedHosts && (!needsTLS || routed) {
		add(awsRuntimeVariable, "bedrock", settings.endpoint, runtimeURL(region), "")
	}
	add(runtimeVariable, "bedrock", environ.Get(runtimeVariable), runtimeURL(region), "")
	add(mantleVariable, "bedrock-mantle", environ.Get(mantleVariable), "https://bedrock-mantle."+region+".api.aws", "/anthropic")
	return paths
}

func runtimeURL(region string) string { return "https://bedrock-runtime." + region + ".amazonaws.com" }

// awsSettings are what AWS's SDKs take from the environment and the profile.
type awsSettings struct {
	region, endpoint string
	// fixedHosts means that the SDKs would refuse or ignore another endpoint.
	fixedHosts bool
	// ownSessions means that each process gets keys of its own, so that the sidecar cannot tell whose a signature is.
	ownSessions bool
}

func readAWS(environ agents.Env) awsSettings {
	get := environ.Get
	on := func(name string) bool { return strings.EqualFold(get(name), "true") }
	ctx := context.Background()
	// The agent's SDK will say what is wrong with a profile.
	profile, _ := awsconfig.LoadSharedConfigProfile(ctx, cmp.Or(get("AWS_PROFILE"), get("AWS_DEFAULT_PROFILE"), "default"), func(o *awsconfig.LoadSharedConfigOptions) {
		o.ConfigFiles = []string{cmp.Or(get("AWS_CONFIG_FILE"), filepath.Join(get("HOME"), ".aws", "config"))}
		o.CredentialsFiles = []string{cmp.Or(get("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(get("HOME"), ".aws", "credentials"))}
	})
	service, _, _ := profile.GetServiceBaseEndpoint(ctx, "Bedrock Runtime")
	s := awsSettings{
		region:   cmp.Or(get("AWS_REGION"), get("AWS_DEFAULT_REGION"), profile.Region),
		endpoint: cmp.Or(get(awsRuntimeVariable), get("AWS_ENDPOINT_URL"), service, profile.BaseEndpoint),
		fixedHosts: on("AWS_USE_FIPS_ENDPOINT") || profile.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled ||
			on("AWS_USE_DUALSTACK_ENDPOINT") || profile.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled ||
			on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") || aws.ToBool(profile.IgnoreConfiguredEndpoints),
	}
	if get("AWS_ACCESS_KEY_ID") == "" || get("AWS_PROFILE") != "" {
		s.ownSessions = cmp.Or(profile.RoleARN, profile.SSORoleName, profile.CredentialProcess, profile.LoginSession, get("AWS_WEB_IDENTITY_TOKEN_FILE")) != ""
	}
	if proxy.AWSRegionOf(runtimeURL(s.region)) != s.region {
		s.region = "" // such as "auto", for a store that is not AWS's
	}
	return s
}
