// Package conformancetest runs the conformance suite on this module's adapters.
// They share one test binary, so that each server starts once.
package conformancetest
