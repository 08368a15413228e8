// Package oncetest holds the tests of txn.Once that need a second process, a
// server of their own, or a key table from an earlier release.
package oncetest
