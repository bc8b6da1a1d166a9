package fakemodel

// responsesEncoder takes no request yet.
func responsesEncoder(*Request) encoder { return nil }
