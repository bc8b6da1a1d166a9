package probe

// A Task is a kind of answer to cut.
type Task string

// The tasks.
const (
	Prose Task = "prose"
	Code  Task = "code"
	Tool  Task = "tool"
)

// prompts ask for short answers, since each is paid for several times.
var prompts = map[Task][]string{
	Prose: {
		"In one paragraph, explain why a database index makes reads faster and writes slower.",
		"In one paragraph, tell a new colleague how to find out why a web server is slow.",
		"Give a numbered list of four things to check before a software release, with one sentence for each.",
	},
	Code: {
		"Write a Python function that counts how often each word occurs in a text. Give only the code, in a code block.",
		"Write a JavaScript function that retries a failed fetch three times. Give only the code, in a code block.",
		"Write a shell script that deletes the log files in /var/log/app that are over 30 days old. Give only the code, in a code block.",
	},
	Tool: {
		"Say in one sentence what you will do, then use write_file to save a Python program that prints the numbers 1 to 10 as count.py.",
		"Say in one sentence what you will do, then use write_file to save a two-line note about Friday's meeting as note.txt.",
	},
}

// The tool that the Tool task offers. It is never run.
const (
	toolFields = `"name":"write_file","description":"Save a text file."`
	toolSchema = `{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"}},"required":["path","content"]}`
)
