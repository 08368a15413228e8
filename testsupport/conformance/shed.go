package conformance

func shedCases() []testCase { return nil }
