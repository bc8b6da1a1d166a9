package agents

func gemini() Agent {
	return Agent{Name: "gemini", Home: ".gemini", Secrets: []string{"oauth_creds.json", "mcp-oauth-tokens.json"}}
}
