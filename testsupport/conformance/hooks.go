package conformance

func hookCases() []testCase { return nil }
