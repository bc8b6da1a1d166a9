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

	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

const (
	awsRuntimeVariable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
	runtimeVariable    = "ANTHROPIC_BEDROCK_BASE_URL"
	bearerVariable     = "AWS_BEARER_TOKEN_BEDROCK"
	mantleVariable     = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
)

// Bedrock returns the function for [agents.Sidecar], on a sidecar at base. It adds to the routes.
func (g *Gateways) Bedrock(base string) func(environ []string) (urls map[string]string, credentialCommand string) {
	return func(environ []string) (urls map[string]string, credentialCommand string) {
		get := func(name string) string { return config.Getenv(environ, name) }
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
		urls = map[string]string{}
		for variable, path := range g.routeBedrockWith(settings, environ) {
			urls[variable] = base + path
		}
		return urls, credentialCommand
	}
}

// routeBedrock leads each of Bedrock's variables to where its clients would have gone.
// One that cannot be made to is left out.
func (g *Gateways) routeBedrock(environ []string) Paths {
	return g.routeBedrockWith(readAWS(environ), environ)
}

func (g *Gateways) routeBedrockWith(settings awsSettings, environ []string) Paths {
	paths := Paths{}
	_, routed := routeFor(g.files, "bedrock")
	routed = routed || g.cfg.Upstream.URL != ""
	hasKey := config.Getenv(environ, bearerVariable) != ""
	if settings.ownSessions && !hasKey && !routed {
		return paths
	}
	// It is the default of Anthropic's clients. A signed request brings its own region.
	region := cmp.Or(settings.region, "us-east-1")
	add := func(variable, name, given, public, tail string) {
		if path, ok := g.bedrockPath(name, given, public, tail); ok {
			paths[variable] = path
		}
	}
	// AWS's SDKs for Python and Go send an API key over HTTPS only, and would stop working.
	needsTLS := hasKey && !strings.HasPrefix(settings.endpoint, "http://")
	if !settings.fixedHosts && (!needsTLS || routed) {
		add(awsRuntimeVariable, "bedrock", settings.endpoint, runtimeURL(region), "")
	}
	add(runtimeVariable, "bedrock", config.Getenv(environ, runtimeVariable), runtimeURL(region), "")
	add(mantleVariable, "bedrock-mantle", config.Getenv(environ, mantleVariable), "https://bedrock-mantle."+region+".api.aws", "/anthropic")
	return paths
}

func runtimeURL(region string) string { return "https://bedrock-runtime." + region + ".amazonaws.com" }

// bedrockPath returns the path on the sidecar for a client that was given a server, or else uses
// the public one with tail after it.
func (g *Gateways) bedrockPath(name, given, public, tail string) (path string, ok bool) {
	own := func(prefix, upstream string) string {
		if strings.HasSuffix(strings.TrimRight(upstream, "/"), tail) {
			return prefix
		}
		return prefix + tail
	}
	if g.cfg.Upstream.URL != "" {
		return own("", g.cfg.Upstream.URL), true
	}
	if r, ok := routeFor(g.files, name); ok {
		return own(strings.TrimSuffix(cmp.Or(r.Prefix, "/"+name), "/"), r.URL), true
	}
	if given = strings.TrimRight(strings.TrimSpace(given), "/"); given == "" {
		return g.route(name, public, true) + tail, true
	}
	if u, err := url.Parse(given); err != nil || !routable(u) {
		return "", false
	}
	return g.route(name, given, false), true
}

// awsSettings are what AWS's SDKs take from the environment and the profile.
type awsSettings struct {
	region, endpoint string
	// fixedHosts means that the SDKs would refuse or ignore another endpoint.
	fixedHosts bool
	// ownSessions means that each process gets keys of its own, so that the sidecar cannot tell whose a signature is.
	ownSessions bool
}

func readAWS(environ []string) awsSettings {
	get := func(name string) string { return config.Getenv(environ, name) }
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
