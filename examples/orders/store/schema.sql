CREATE TABLE IF NOT EXISTS stock (
    sku       text    PRIMARY KEY,
    available integer NOT NULL CHECK (available >= 0)
);

CREATE TABLE IF NOT EXISTS orders (
    id       bigint  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sku      text    NOT NULL REFERENCES stock,
    quantity integer NOT NULL CHECK (quantity > 0),
    state    text    NOT NULL DEFAULT 'placed' CHECK (state IN ('placed', 'canceled'))
);

-- Events that are committed and not yet published.
CREATE TABLE IF NOT EXISTS events (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic    text   NOT NULL,
    order_id bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS exports (
    id            bigint  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state         text    NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'done', 'failed')),
    parts         integer NOT NULL DEFAULT 0,
    done_order_id bigint  NOT NULL DEFAULT 0, -- where the next part starts
    last_order_id bigint  NOT NULL            -- where the export ends
);

CREATE TABLE IF NOT EXISTS export_parts (
    export_id bigint  NOT NULL REFERENCES exports ON DELETE CASCADE,
    part      integer NOT NULL,
    csv       bytea   NOT NULL,
    PRIMARY KEY (export_id, part)
);
