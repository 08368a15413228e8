package txn

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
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
	if err == nil {
		// The decoder is silent when it cuts an array, rounds a number or drops a null.
		if again, _ := json.Marshal(&result); !bytes.Equal(stored, again) && !holds(parsed(again), parsed(stored)) {
			err = errors.New("part of it would be lost")
		}
	}
	if err != nil {
		return zero, fmt.Errorf("txn: unit %q: the stored result does not fit %v: %w", unit, reflect.TypeFor[T](), err)
	}
	return result, nil
}

// parsed returns JSON as generic values, with numbers kept exact.
func parsed(text []byte) (v any) {
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	_ = dec.Decode(&v)
	return v
}

// holds reports whether got has the numbers, nulls and array lengths of stored.
// Its fields may differ, as they do when a type gains one.
func holds(got, stored any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range stored {
			if field, ok := fields[name]; ok && !holds(field, value) {
				return false
			}
		}
	case []any:
		items, _ := got.([]any)
		return slices.EqualFunc(items, stored, holds)
	case json.Number, nil:
		return got == stored
	}
	return true
}

// marshalsItself reports whether t has JSON of its own that stands for all of
// it. A method that comes from an embedded field knows nothing of the others.
func marshalsItself(t reflect.Type) bool {
	if p := reflect.PointerTo(t); !p.Implements(jsonMarshaler) && !p.Implements(textMarshaler) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Anonymous && (marshalsItself(field.Type) || field.Type.Implements(jsonMarshaler) || field.Type.Implements(textMarshaler)) {
				return false
			}
		}
	}
	return true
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
	if a.CanInterface() && marshalsItself(a.Type()) {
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
