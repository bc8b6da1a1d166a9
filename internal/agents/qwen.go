package agents

func qwen() Agent {
	return Agent{Name: "qwen", Home: ".qwen", Secrets: []string{"oauth_creds.json"}}
}
