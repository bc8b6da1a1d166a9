package checkpoint

import (
	"iter"
	"time"
)

// cleanLead is how much work a starting pod gives up for a consistent workspace.
const cleanLead = 10 * time.Minute

// startingGeneration picks the generation that a starting pod restores. Each one
// that it looks at may cost a request. It returns the zero value if there is none.
func startingGeneration(newestFirst iter.Seq[Generation]) (newest Generation) {
	for g := range newestFirst {
		if newest.Number == 0 {
			newest = g
		}
		if newest.Time.Sub(g.Time) > cleanLead {
			break
		}
		if g.Clean {
			return g
		}
	}
	return newest
}

// addsTo reports whether g is worth a record although head has the same files.
func (g Generation) addsTo(head Generation) bool { return g.Clean && !head.Clean }
