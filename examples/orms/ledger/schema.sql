CREATE TABLE balances (
    id    BIGINT PRIMARY KEY,
    cents BIGINT NOT NULL CHECK (cents >= 0)
);
