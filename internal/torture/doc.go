// Package torture runs a seeded bank workload on every adapter and server while
// faults strike, and then compares what callers were told with what is stored.
// It consists of tests; README.md has the method.
package torture
