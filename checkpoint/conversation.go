package checkpoint

import (
	"os"

	"agent-sidecar/checkpoint/internal/scan"
)

// ConversationRoot is the path under which a generation holds [SaveOptions.Conversation],
// wherever that lay. To the first release it is an extra root like any other.
const ConversationRoot = "/.sidecar/conversation"

// conversationRoot returns nothing for a directory that is missing or empty.
func conversationRoot(dir string, previous rootTrees) []scan.Root {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return nil
	}
	if entries, _ := os.ReadDir(dir); len(entries) == 0 {
		return nil
	}
	return []scan.Root{{Dir: dir, Name: ConversationRoot, Extra: true, Declared: map[string]bool{"": true}, Previous: previous.tree(ConversationRoot)}}
}
