// Package calls has only Go benchmarks and a test of allocation counts. They
// put each call of each adapter beside the plain driver under a context with a
// timeout, and show how time and memory grow with size.
package calls
