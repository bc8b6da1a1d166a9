package seam

// Kind says how two texts met, or why they did not.
type Kind string

// Undecided asks for more of the continuation.
const Undecided Kind = ""

// The proved kinds.
const (
	Exact        Kind = "exact"         // a prefill went straight on
	Anchored     Kind = "anchored"      // it began with the quoted words
	Loose        Kind = "loose"         // it had them, after a preamble or in another style
	Overlap      Kind = "overlap"       // it began with more of the text than the quoted words
	Restart      Kind = "restart"       // it began with the whole text
	NothingAdded Kind = "nothing_added" // it has no new text, and showed that none is missing
)

// The failures.
const (
	Unanchored Kind = "unanchored"
	Reworded   Kind = "reworded"
	Unfinished Kind = "unfinished"
	Misfit     Kind = "misfit"
	Parroted   Kind = "parroted" // may be found after the join, by the Filter
)

// Proved reports whether the continuation may be delivered.
func (k Kind) Proved() bool { return k != Undecided && k.Problem() == "" }

// Problem describes a failure without quoting any text. It is empty for the other kinds.
func (k Kind) Problem() string {
	switch k {
	case Unanchored:
		return "the continuation did not repeat the last words, so its place in the answer is unknown"
	case Reworded:
		return "the continuation began the answer again in other words"
	case Unfinished:
		return "the continuation added nothing, and did not show that nothing was missing"
	case Misfit:
		return "the continuation did not go straight on from the last words"
	case Parroted:
		return "the continuation went on with the words of the message that asked for it"
	}
	return ""
}

// Next says what follows the text that a continuation has sent so far.
type Next uint8

// What can follow.
const (
	More   Next = iota // more text may come
	Call               // a tool call
	End                // the model ended its turn
	Cutoff             // the output limit or a refusal stopped it, which the agent will be told
)
