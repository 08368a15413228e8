package conformance

func retryCases() []testCase { return nil }
