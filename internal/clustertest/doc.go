// Package clustertest checks the clusters of testsupport, and what only a cluster
// can show. Its tests need the build tag "clusters": run them with make test-clusters.
package clustertest
