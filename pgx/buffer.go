package pgxtx

import (
	"bytes"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/txbound/txbound/txn/engine"
)

// heldRows are rows that were read into memory to make way for another statement.
// They implement pgx.Rows with no use of the connection.
type heldRows struct {
	pgx.Rows // failedRows
	types    *pgtype.Map
	fields   []pgconn.FieldDescription
	current  [][]byte
	rest     [][][]byte
	tag      pgconn.CommandTag
	err      error
}

// hold reads what is left of live, and takes its size from room.
func hold(live pgx.Rows, room *int) (*heldRows, error) {
	h := &heldRows{Rows: failedRows, fields: slices.Clone(live.FieldDescriptions())}
	h.types = privateTypes(live.TypeMap(), h.fields)
	keep := func() [][]byte {
		const perValue = 32
		row := slices.Clone(live.RawValues())
		for i, v := range row {
			row[i], *room = bytes.Clone(v), *room-len(v)-perValue
		}
		*room -= perValue
		return row
	}
	for h.current = keep(); live.Next(); {
		if h.rest = append(h.rest, keep()); *room < 0 {
			return nil, engine.ErrBufferFull
		}
	}
	h.tag = live.CommandTag()
	return h, live.Err()
}

// privateTypes copies the types of fields from a connection's, which are not safe
// for concurrent use.
func privateTypes(shared *pgtype.Map, fields []pgconn.FieldDescription) *pgtype.Map {
	if shared == nil {
		return pgtype.NewMap()
	}
	types := pgtype.NewMap()
	types.TryWrapScanPlanFuncs = shared.TryWrapScanPlanFuncs
	for _, field := range fields {
		if t, ok := shared.TypeForOID(field.DataTypeOID); ok {
			register(types, t)
		}
	}
	return types
}

func (h *heldRows) Next() bool {
	if len(h.rest) == 0 {
		return false
	}
	h.current, h.rest[0], h.rest = h.rest[0], nil, h.rest[1:]
	return true
}

func (h *heldRows) Scan(dest ...any) error {
	if len(dest) == 1 {
		if scanner, ok := dest[0].(pgx.RowScanner); ok {
			h.err = scanner.ScanRow(h)
			return h.err
		}
	}
	h.err = pgx.ScanRow(h.types, h.fields, h.current, dest...)
	return h.err
}

func (h *heldRows) Values() ([]any, error) {
	values := make([]any, len(h.current))
	for i, raw := range h.current {
		field := &h.fields[i]
		switch t, known := h.types.TypeForOID(field.DataTypeOID); {
		case raw == nil:
		case known:
			if values[i], h.err = t.Codec.DecodeValue(h.types, field.DataTypeOID, field.Format, raw); h.err != nil {
				return nil, h.err
			}
		case field.Format == pgx.TextFormatCode:
			values[i] = string(raw)
		default:
			values[i] = raw
		}
	}
	return values, nil
}

func (h *heldRows) Close()                                       { h.current, h.rest = nil, nil }
func (h *heldRows) Err() error                                   { return h.err }
func (h *heldRows) CommandTag() pgconn.CommandTag                { return h.tag }
func (h *heldRows) FieldDescriptions() []pgconn.FieldDescription { return h.fields }
func (h *heldRows) RawValues() [][]byte                          { return h.current }
func (h *heldRows) TypeMap() *pgtype.Map                         { return h.types }
func (*heldRows) Conn() *pgx.Conn                                { return nil }
