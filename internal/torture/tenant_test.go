package torture

import (
	"context"
	"database/sql"
	"fmt"
)

// A tenant is whom a unit works for. On PostgreSQL, a and b are kept apart by
// row-level security, and c and d each have a schema. On MySQL each is a variable.
type tenant string

const nobody tenant = "nobody" // has no settings

func tenantOf(unit int64) tenant {
	return [...]tenant{"a", "b", nobody, "c", "d", nobody, nobody}[unit%7]
}

// Each entry is stamped with the tenant that the server took its statement for.
const (
	postgresTenantSQL = `(SELECT CASE count(*) WHEN 1 THEN min(name) ELSE 'nobody' END FROM tenants)`
	postgresTenants   = `;CREATE TABLE tenants AS VALUES ('a'), ('b'); ALTER TABLE tenants RENAME column1 TO name;
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON tenants USING (name = current_setting('torture.tenant'));
CREATE SCHEMA c CREATE VIEW tenants AS SELECT 'c' AS name;
CREATE SCHEMA d CREATE VIEW tenants AS SELECT 'd' AS name;
CREATE FUNCTION tenant() RETURNS text LANGUAGE plpgsql AS $$BEGIN RETURN ` + postgresTenantSQL + `; END$$;
ALTER TABLE entries ALTER tenant SET DEFAULT tenant();
CREATE ROLE tenant; GRANT ALL ON ALL TABLES IN SCHEMA public TO tenant;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO tenant`

	mysqlTenantSQL = `COALESCE(@torture.tenant, 'nobody')`
	mysqlTenants   = `;CREATE TRIGGER stamp BEFORE INSERT ON entries FOR EACH ROW SET NEW.tenant = ` + mysqlTenantSQL
)

// tenantKey holds the id of a unit.
type tenantKey struct{}

func tenantSettings(postgres bool) func(context.Context) (map[string]string, error) {
	return func(ctx context.Context) (settings map[string]string, _ error) {
		unit, ok := ctx.Value(tenantKey{}).(int64)
		switch who := tenantOf(unit); {
		case !ok || who == nobody:
		case !postgres:
			settings = map[string]string{"torture.tenant": string(who)}
		case who == "a" || who == "b":
			settings = map[string]string{"role": "tenant", "torture.tenant": string(who)}
		default:
			settings = map[string]string{"search_path": fmt.Sprintf("%s, public", who)}
		}
		return settings, nil
	}
}

// readAsTenant requires a read to see what the unit's tenant may see.
func (t *teller) readAsTenant(ctx context.Context, q querier) error {
	var got tenant
	err := q.scan(ctx, &got, "SELECT "+t.tenantSQL)
	if want := tenantOf(t.id); err == nil && got != want {
		t.violate(wrongTenant, "it read as %s, not as %s", got, want)
	}
	return err
}

func (s *site) checkTenants() {
	s.eachRow("SELECT unit, tenant FROM entries", func(rows *sql.Rows) error {
		var unit int64
		var got tenant
		err := rows.Scan(&unit, &got)
		if want := tenantOf(unit); got != want {
			s.violate(wrongTenant, "%s: it wrote as %s, not as %s", describe(newPlan(s.run.seed, unit), s.records[unit]), got, want)
		}
		return err
	})
}
