package fakemodel

// geminiEncoder takes no request yet.
func geminiEncoder(*Request) encoder { return nil }
