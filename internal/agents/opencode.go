package agents

func opencode() Agent {
	return Agent{Name: "opencode", Home: ".local/share/opencode", Secrets: []string{"auth.json"}}
}
