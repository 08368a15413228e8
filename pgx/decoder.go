package pgxtx

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/txbound/txbound/internal/sqlguard"
)

// A decoder scans the values of pgx's stdlib into arrays, ranges, JSON and the
// other types that only pgx knows. A pgtype.Map is for one goroutine, so the
// connection's own cannot be used once its rows have been read ahead.
type decoder struct {
	types *pgtype.Map // a copy of the connection's, which is only looked at
	maps  sync.Pool   // of *pgtype.Map, to scan with
}

// Decoder implements sqlguard.DecodingConn.
func (c *conn) Decoder() sqlguard.Decoder {
	if c.decoder == nil {
		own := c.pgx.TypeMap()
		wrappers := slices.Clone(own.TryWrapScanPlanFuncs)
		c.decoder = &decoder{types: own.Copy()}
		c.decoder.maps.New = func() any {
			m := pgtype.NewMap()
			m.TryWrapScanPlanFuncs = wrappers
			return m
		}
	}
	return c.decoder
}

// Takes divides destinations as stdlib does: a sql.Scanner, or a pointer to what
// can hold a driver.Value, is for database/sql.
func (*decoder) Takes(dest any) bool {
	if isNil(dest) {
		return true // database/sql might panic
	}
	t := reflect.TypeOf(dest)
	for range 8 { // a pointer type may point to itself
		switch {
		case t.Implements(reflect.TypeFor[sql.Scanner]()):
			return false
		case t.Implements(reflect.TypeFor[pgtype.ArraySetter]()), t.Implements(reflect.TypeFor[pgtype.BytesScanner]()):
			return true
		case t.Kind() != reflect.Pointer:
			return !holdsValue(t)
		}
		t = t.Elem()
	}
	return true
}

func isNil(dest any) bool {
	v := reflect.ValueOf(dest)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func holdsValue(t reflect.Type) bool {
	switch kind := t.Kind(); kind {
	case reflect.Slice:
		return t.Elem().Kind() == reflect.Uint8
	case reflect.Struct:
		return t.ConvertibleTo(reflect.TypeFor[time.Time]())
	default:
		return kind >= reflect.Bool && kind <= reflect.Float64 || kind == reflect.String || kind == reflect.Interface
	}
}

// Decode turns value back into what the server sent, and has pgx scan that. For
// all but the simplest types, it is the server's text already.
func (d *decoder) Decode(typeName string, value driver.Value, dest any) (err error) {
	if dest == nil {
		return errors.New("destination not a pointer")
	} else if isNil(dest) {
		return errors.New("destination pointer is nil")
	}
	m := d.maps.Get().(*pgtype.Map)
	defer d.maps.Put(m)
	var oid uint32 // with none, pgx goes by the type of dest
	if t, ok := d.types.TypeForName(strings.ToLower(typeName)); ok {
		oid = register(m, t).OID
	}
	var src []byte
	format := int16(pgtype.TextFormatCode)
	switch value := value.(type) {
	case nil:
	case string:
		src = []byte(value)
	case []byte:
		if src = value; oid == pgtype.ByteaOID {
			format = pgtype.BinaryFormatCode
		}
	default:
		if src, err = m.Encode(oid, format, value, nil); err != nil {
			return fmt.Errorf("cannot scan %s into %T: %w", typeName, dest, err)
		}
	}
	return m.Scan(oid, format, src, dest)
}

// register gives m the type t and those that it is made of, and returns m's version.
// That has its own codec for each enum, because those keep a cache with no lock.
func register(m *pgtype.Map, t *pgtype.Type) *pgtype.Type {
	if known, ok := m.TypeForOID(t.OID); ok && (known == t || t.OID >= firstUserOID) {
		return known
	}
	own := *t
	switch codec := t.Codec.(type) {
	case *pgtype.EnumCodec:
		own.Codec = new(pgtype.EnumCodec)
	case *pgtype.ArrayCodec:
		array := *codec
		array.ElementType, own.Codec = register(m, codec.ElementType), &array
	case *pgtype.RangeCodec:
		own.Codec = &pgtype.RangeCodec{ElementType: register(m, codec.ElementType)}
	case *pgtype.MultirangeCodec:
		own.Codec = &pgtype.MultirangeCodec{ElementType: register(m, codec.ElementType)}
	case *pgtype.CompositeCodec:
		fields := slices.Clone(codec.Fields)
		for i := range fields {
			fields[i].Type = register(m, fields[i].Type)
		}
		own.Codec = &pgtype.CompositeCodec{Fields: fields}
	}
	m.RegisterType(&own)
	return &own
}

// firstUserOID is the lowest OID of a type that pgx cannot know unless it is registered.
const firstUserOID = 16384
