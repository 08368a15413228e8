-- A table's owner and a superuser skip row-level security, so every transaction
-- takes one of these two roles. Roles belong to the server, which may have them already.
DO $$ BEGIN
    CREATE ROLE orders_tenant ROLE CURRENT_USER;
    CREATE ROLE orders_system ROLE CURRENT_USER;
EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL;
END $$;

-- A key's record holds a reply, so it belongs to a tenant too.
ALTER TABLE txbound_keys ADD tenant text NOT NULL DEFAULT current_tenant();

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{stock, orders, events, exports, export_parts, txbound_keys}'::text[] LOOP
        EXECUTE format('ALTER TABLE %1$I ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own_rows ON %1$I TO orders_tenant USING (tenant = current_tenant());
            GRANT SELECT, INSERT, UPDATE ON %1$I TO orders_tenant', name);
    END LOOP;
END $$;

-- A tenant enqueues jobs only for itself. River's workers use the table as its owner.
ALTER TABLE river_job ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON river_job TO orders_tenant USING (args->>'tenant' = current_tenant());
GRANT SELECT, INSERT, UPDATE ON river_job TO orders_tenant;
GRANT USAGE ON river_job_id_seq TO orders_tenant;

-- The relay and the pruning of keys work across tenants, on these two tables only.
CREATE POLICY all_rows ON events TO orders_system USING (true);
CREATE POLICY all_rows ON txbound_keys TO orders_system USING (true);
GRANT SELECT, UPDATE, DELETE ON events, txbound_keys TO orders_system;
