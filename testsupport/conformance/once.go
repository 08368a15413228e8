package conformance

func onceCases() []testCase { return nil }
