package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
)

// An identity is who a transaction runs as. store/security.sql says what each role may do.
type identity struct{ role, tenant string }

type identityKey struct{}

func asTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, identityKey{}, identity{"orders_tenant", tenant})
}

// asSystem is for background work across tenants. No request can ask for it.
func asSystem(ctx context.Context) context.Context {
	return context.WithValue(ctx, identityKey{}, identity{role: "orders_system"})
}

func tenantOf(ctx context.Context) string {
	who, _ := ctx.Value(identityKey{}).(identity)
	return who.tenant
}

var errNoIdentity = errors.New("the context has no identity: use asTenant or asSystem")

// settings is asked for every transaction, so code that forgets to say who it is
// fails, where it would otherwise run as the tables' owner.
func settings(ctx context.Context) (map[string]string, error) {
	who, ok := ctx.Value(identityKey{}).(identity)
	if !ok {
		return nil, errNoIdentity
	}
	return map[string]string{"role": who.role, "app.tenant": who.tenant}, nil
}

const tenantHeader = "X-Tenant"

var tenantName = regexp.MustCompile(`^[\w.-]{1,64}$`)

// requireTenant stands where authentication would. It believes a header, which is
// safe only behind a gateway that checks the caller and sets that header itself.
func requireTenant(log *slog.Logger, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		named := r.Header.Values(tenantHeader)
		if len(named) != 1 || !tenantName.MatchString(named[0]) {
			writeError(w, r, log, errNoTenant)
			return
		}
		next.ServeHTTP(w, r.WithContext(asTenant(r.Context(), named[0])))
	}
}
