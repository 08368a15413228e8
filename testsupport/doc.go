// Package testsupport gives tests real database servers, a proxy that injects
// network faults, and probes that judge from a second connection.
//
//	db := testsupport.Postgres(t) // empty, and dropped after the test
//	proxy := db.Proxy(t)
//	proxy.On(testsupport.IsCommit, testsupport.CutReply)
//	// ... run the code under test against proxy.DSN ...
//	assert.Equal(t, 1, db.Int(t, "SELECT count(*) FROM orders"))
//
// # Where servers come from
//
// [Fresh] and its shorthands use the first of these that exists. If none does,
// the test fails; it never skips.
//
//  1. The server named in TXBOUND_POSTGRES_DSN, TXBOUND_POSTGRES15_DSN,
//     TXBOUND_POSTGRES18_DSN, TXBOUND_MYSQL_DSN or TXBOUND_MARIADB_DSN. Any form
//     that the driver takes will do, as will a mysql:// URL. Only its address,
//     account and database are used. The account must be able to log in without
//     TLS, create databases, and see and end its sessions.
//  2. A private server from binaries on PATH, in the system's usual places or
//     under ${XDG_CACHE_HOME:-~/.cache}/txbound. It runs in a temporary folder on
//     a loopback port, also as root, and goes when the process ends. It needs no
//     TestMain and leaves no goroutine.
//  3. A container, if the test imports the module testsupport/containers.
//
// A test that crashes a server or changes its global settings takes one of its
// own from [Private], or a cluster from [PrivateCluster]. Programs that are not tests use [Start] and the methods
// that return errors.
package testsupport
