package agents

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// TrustFlag makes the workspace's settings count as the user's.
const TrustFlag = "trust-workspace-settings"

// choice is a server as one layer names it.
type choice struct {
	value string
	layer
}

// choices have the strongest first.
type choices []choice

// byUser returns a choice that is in no file, or none for "".
func byUser(value string) choices {
	if value == "" {
		return nil
	}
	return choices{{value: value}}
}

// at returns what the layers have at a path.
func (all layers) at(path string) (found choices) {
	for _, l := range all {
		if value := strings.TrimSpace(l.get(path).String()); value != "" {
			found = append(found, choice{value, l})
		}
	}
	return found
}

// anywhere returns the members with one of these names, at any depth under a path.
func (all layers) anywhere(path, names string) (found choices) {
	for _, l := range all {
		var visit func(name, value gjson.Result) bool
		visit = func(name, value gjson.Result) bool {
			if value.Type == gjson.JSON {
				value.ForEach(visit)
			} else if listed(names, name.Str) && value.Str != "" {
				found = append(found, choice{value.Str, l})
			}
			return true
		}
		visit(gjson.Result{}, l.get(path))
	}
	return found
}

// first returns the strongest value, whoever gave it.
func (cs choices) first() string {
	if len(cs) == 0 {
		return ""
	}
	return cs[0].value
}

// own leaves out the workspace's.
func (cs choices) own() choices {
	return slices.DeleteFunc(slices.Clone(cs), func(c choice) bool { return c.workspace })
}

// server returns what to give [Routes.Via]. The caller must then set that above every workspace file.
func (p *pointer) server(api API, cs choices) string {
	overridden := p.Fixed(api) && !p.cannotOverride
	usual := ""
	if api != Other {
		usual = p.Upstream(p.Via(api, ""))
	}
	return p.decide(cs, usual, overridden).value
}

// directVariable decides one that leads round the sidecar.
func (p *pointer) directVariable(name string) string {
	return p.directServer(name, p.variable(name), p.pin)
}

// directServer decides a setting that does. pin must set it above every workspace file.
func (p *pointer) directServer(name string, cs choices, pin func(name, value string)) string {
	c := p.decide(cs, "", p.Fixed(Other) && !p.cannotOverride)
	if c.workspace && !p.TrustWorkspace {
		c.value = cs.own().first()
		pin(name, c.value)
	}
	return c.value
}

// refuseFromWorkspace is for servers that are named where the sidecar can set nothing above them.
func (p *pointer) refuseFromWorkspace(cs choices) {
	for _, c := range cs {
		if c.workspace && !p.TrustWorkspace {
			p.stop("%s; check it, and give --%s to accept it", c.claim(), TrustFlag)
		}
	}
}

// decide returns the choice that counts, and stops the start if that is the workspace's and may not.
// Whether the agent would trust the file is not asked: its rules change from one release to the next.
func (p *pointer) decide(cs choices, usual string, overridden bool) choice {
	own := cmp.Or(cs.own().first(), usual)
	for _, c := range cs {
		switch {
		case overridden, p.isSidecar(c.value):
		case c.workspace && !p.TrustWorkspace && sameServer(c.value, own):
			continue
		case c.workspace && !p.TrustWorkspace:
			remedy := ", or --upstream to choose the server yourself"
			if p.cannotOverride || p.Shared {
				remedy = ""
			}
			p.stop("%s; check it, and give --%s to accept it%s", c.claim(), TrustFlag, remedy)
		case c.shadowedBy != "":
			p.stop("%s names %s, but %s may load %s in its place, so where your key should go is unknown; export the variable",
				c.file, hostOf(c.value), p.agent.Name, c.shadowedBy)
		}
		return c
	}
	return choice{}
}

func (c choice) claim() string {
	return fmt.Sprintf("%s, a file of the workspace, would choose where your key goes: it names %s", c.file, hostOf(c.value))
}

func (p *pointer) isSidecar(server string) bool {
	return strings.HasPrefix(strings.Replace(server, "//localhost:", "//127.0.0.1:", 1)+"/", p.URL+"/")
}

var apiVersion = regexp.MustCompile(`/v\d+(beta\d*)?$`)

// SplitVersion parts a base URL from the API's version at its end.
func SplitVersion(server string) (root, version string) {
	server = strings.TrimRight(strings.TrimSpace(server), "/")
	version = apiVersion.FindString(server)
	return strings.TrimSuffix(server, version), version
}

func sameServer(a, b string) bool {
	a, _ = SplitVersion(a)
	b, _ = SplitVersion(b)
	return a == b
}

// hostOf leaves out what may be a credential. A proxy may have no scheme.
func hostOf(server string) string {
	if u, err := url.Parse(server); err == nil && u.Host != "" {
		return u.Host
	}
	server, _, _ = strings.Cut(server[strings.LastIndex(server, "@")+1:], "?")
	return server
}

// guardRegion decides a variable that becomes part of a host's name, if it holds more than a region's.
func (p *pointer) guardRegion(name string) {
	if strings.ContainsAny(p.variable(name).first(), `./\@#?:`) {
		p.directVariable(name)
	}
}
