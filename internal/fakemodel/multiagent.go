package fakemodel

// multiagentEncoder takes no request yet.
func multiagentEncoder(*Request) encoder { return nil }
