CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/txbound

# Every package of every module in go.work.
PACKAGES = $(patsubst $(CURDIR)%,.%/...,$(shell cd '$(CURDIR)' && go list -m -f '{{.Dir}}'))

.PHONY: help demo test test-clusters test-next-go lint tidy bench torture mutate servers

help:
	@echo 'make demo      show what a deadline does, on a private PostgreSQL'
	@echo 'make test      run all tests on real servers (ARGS are for go test)'
	@echo 'make test-clusters  run the tests on Galera, group replication, a standby and pgpool2'
	@echo 'make test-next-go   run the tests of what database/sql gained in Go 1.27'
	@echo 'make lint      build, vet and lint all modules'
	@echo 'make tidy      tidy the go.mod and go.sum of all modules'
	@echo 'make bench     run the load benchmark (ARGS are its flags)'
	@echo 'make torture   run a million units under faults'
	@echo 'make mutate    check that the torture test catches a missing safeguard'
	@echo 'make servers   install the servers that are missing; the targets above do so too'

demo:
	@scripts/install-servers.sh postgres
	go run ./examples/demo

# The servers are new on each run, so a cached result would say nothing about them.
test: servers
	go run ./internal/cmd/withservers go test -race -count=1 $(PACKAGES) $(ARGS)

# One package at a time, because a cluster keeps several cores busy.
test-clusters:
	@scripts/install-servers.sh postgres18 mysql mariadb pgbouncer group-replication galera haproxy pgpool
	go test -tags clusters -count=1 -p 1 -run Cluster ./internal/clustertest ./internal/conformancetest ./internal/torture $(ARGS)

test-next-go: servers
	GOTOOLCHAIN=go1.27.3 go test -count=1 ./internal/sqlguard $(ARGS)

lint:
	@scripts/install-lint.sh
	go build $(PACKAGES)
	go vet -tags clusters $(PACKAGES)
	'$(CACHE)/bin/golangci-lint' run $(PACKAGES)

tidy:
	@scripts/tidy.sh

bench: servers
	@go run ./bench $(ARGS)

torture: servers
	go test ./internal/torture -run Torture -timeout 0 -v -units 1000000

mutate: servers
	scripts/mutate.sh

servers:
	@scripts/install-servers.sh
