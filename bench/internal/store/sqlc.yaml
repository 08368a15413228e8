version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: postgres/queries.sql
    gen:
      go:
        package: postgres
        out: postgres
        sql_package: pgx/v5
        omit_unused_structs: true
  - engine: mysql
    schema: schema.sql
    queries: mysql/queries.sql
    gen:
      go:
        package: mysql
        out: mysql
        omit_unused_structs: true
