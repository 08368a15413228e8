-- The tenant of the current transaction. With none it is NULL, which matches no
-- row and fits no tenant column.
CREATE FUNCTION current_tenant() RETURNS text LANGUAGE sql STABLE
AS $$ SELECT nullif(current_setting('app.tenant', true), '') $$;

-- Keys and foreign keys see past row-level security, so they include the tenant.
CREATE TABLE stock (
    tenant    text    NOT NULL DEFAULT current_tenant(),
    sku       text    NOT NULL,
    available integer NOT NULL CHECK (available >= 0),
    PRIMARY KEY (tenant, sku)
);

CREATE TABLE orders (
    tenant   text    NOT NULL DEFAULT current_tenant(),
    id       bigint  GENERATED ALWAYS AS IDENTITY,
    sku      text    NOT NULL,
    quantity integer NOT NULL CHECK (quantity > 0),
    state    text    NOT NULL DEFAULT 'placed' CHECK (state IN ('placed', 'canceled')),
    PRIMARY KEY (tenant, id),
    FOREIGN KEY (tenant, sku) REFERENCES stock
);

-- Events that are committed and not yet published.
CREATE TABLE events (
    tenant   text   NOT NULL DEFAULT current_tenant(),
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic    text   NOT NULL,
    order_id bigint NOT NULL
);

CREATE TABLE exports (
    tenant        text    NOT NULL DEFAULT current_tenant(),
    id            bigint  GENERATED ALWAYS AS IDENTITY,
    state         text    NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'done', 'failed')),
    parts         integer NOT NULL DEFAULT 0,
    done_order_id bigint  NOT NULL DEFAULT 0, -- where the next part starts
    last_order_id bigint  NOT NULL,           -- where the export ends
    PRIMARY KEY (tenant, id)
);

CREATE TABLE export_parts (
    tenant    text    NOT NULL DEFAULT current_tenant(),
    export_id bigint  NOT NULL,
    part      integer NOT NULL,
    csv       bytea   NOT NULL,
    PRIMARY KEY (tenant, export_id, part),
    FOREIGN KEY (tenant, export_id) REFERENCES exports ON DELETE CASCADE
);
