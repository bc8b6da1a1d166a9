package recovery

// DefaultAttempts is how many recoveries a request gets, so at most one more
// than this is ever sent.
const DefaultAttempts = 3

// Budget is what one request may spend on recovery. Retries and resumes share it.
type Budget struct {
	Max  int // recoveries allowed
	Used int // recoveries made
	// MayResume says whether the request can go on once some of its answer has
	// been delivered.
	MayResume bool
}

// Spend returns the budget that is left after one more recovery.
func (b Budget) Spend() Budget {
	b.Used++
	return b
}
