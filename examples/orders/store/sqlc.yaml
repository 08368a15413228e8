version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go:
        package: store
        out: .
        sql_package: pgx/v5
        emit_json_tags: true
        omit_unused_structs: true
        initialisms: [id, sku, csv]
