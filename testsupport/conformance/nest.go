package conformance

func nestCases() []testCase { return nil }
