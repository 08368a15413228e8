package txn

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// encode returns the JSON that Once stores for result, and what that reads back
// as. It fails if a repeat would get a different value from the first caller.
func encode[T any](unit string, result T) (stored []byte, readBack T, err error) {
	stored, err = json.Marshal(&result)
	if err != nil {
		return nil, readBack, fmt.Errorf("txn: unit %q: the result cannot be stored as JSON: %w", unit, err)
	}
	if len(stored) > MaxResultSize {
		return nil, readBack, fmt.Errorf("txn: unit %q: the result has %d bytes as JSON; the limit is %d", unit, len(stored), MaxResultSize)
	}
	if readBack, err = decode[T](unit, stored); err != nil {
		return nil, readBack, err
	}
	if path, ok := same(reflect.ValueOf(&result).Elem(), reflect.ValueOf(&readBack).Elem()); !ok {
		return nil, readBack, fmt.Errorf("txn: unit %q: result%s would not read back the same from JSON: "+
			"use exported fields, concrete types and valid UTF-8", unit, path)
	}
	return stored, readBack, nil
}

// decode reads a stored result. It refuses one that T cannot hold whole.
func decode[T any](unit string, stored []byte) (T, error) {
	var result, zero T
	dec := json.NewDecoder(bytes.NewReader(stored))
	dec.DisallowUnknownFields()
	err := dec.Decode(&result)
	if err == nil && string(stored) == "null" { // which decodes into anything
		if again, _ := json.Marshal(&result); string(again) != "null" {
			err = fmt.Errorf("it is %s", stored)
		}
	}
	if err != nil {
		return zero, fmt.Errorf("txn: unit %q: the stored result does not fit %v: %w", unit, reflect.TypeFor[T](), err)
	}
	return result, nil
}

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)

// same reports whether b, which was decoded from a's JSON, has lost nothing,
// and if not, the path to what it lost. Unlike reflect.DeepEqual it takes nil
// for empty, and lets a type that marshals itself, such as time.Time, say what
// its value is.
func same(a, b reflect.Value) (path string, ok bool) {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return "", a.IsValid() == b.IsValid() && !a.IsValid()
	}
	if p := reflect.PointerTo(a.Type()); a.CanInterface() && (p.Implements(jsonMarshaler) || p.Implements(textMarshaler)) {
		x, y := marshaled(a), marshaled(b)
		return "", x != nil && bytes.Equal(x, y)
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return same(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := range a.NumField() {
			if path, ok := same(a.Field(i), b.Field(i)); !ok {
				return "." + a.Type().Field(i).Name + path, false
			}
		}
		return "", true
	case reflect.Slice, reflect.Array:
		if a.Len() != b.Len() {
			return "", false
		}
		for i := range a.Len() {
			if path, ok := same(a.Index(i), b.Index(i)); !ok {
				return fmt.Sprintf("[%d]%s", i, path), false
			}
		}
		return "", true
	case reflect.Map:
		if a.Len() != b.Len() {
			return "", false
		}
		for key, value := range a.Seq2() {
			if path, ok := same(value, b.MapIndex(key)); !ok {
				return "[…]" + path, false
			}
		}
		return "", true
	case reflect.Func:
		return "", a.IsNil()
	default:
		return "", a.Equal(b)
	}
}

// marshaled returns v's JSON, or nil. It copies v to reach pointer methods.
func marshaled(v reflect.Value) []byte {
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	text, _ := json.Marshal(p.Interface())
	return text
}
