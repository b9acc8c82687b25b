// Package golden checks JSON messages against a fixed text, so that their format changes only on purpose. Only tests import it.
package golden

import (
	"encoding/json"
	"reflect"
	"testing"
)

// JSON checks that a T reads text and writes it again unchanged, and that text sets every field
// of T and of the structs within it. So no field is renamed, retyped, dropped or added unnoticed.
func JSON[T any](t *testing.T, text string) {
	t.Helper()
	var message T
	if err := json.Unmarshal([]byte(text), &message); err != nil {
		t.Errorf("%T: %v", &message, err)
	} else if again, err := json.Marshal(&message); string(again) != text {
		t.Errorf("%T: %v\n got %s\nwant %s", &message, err, again, text)
	}
	set := map[string]bool{}
	noteSetFields(reflect.ValueOf(&message), set)
	for field, isSet := range set {
		if !isSet {
			t.Errorf("the golden text of %T leaves %s empty", &message, field)
		}
	}
}

// noteSetFields records for each encoded field whether it is set anywhere in v.
func noteSetFields(v reflect.Value, set map[string]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		noteSetFields(v.Elem(), set)
	case reflect.Slice, reflect.Map:
		for _, element := range v.Seq2() {
			noteSetFields(element, set)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				name := v.Type().Name() + "." + field.Name
				set[name] = set[name] || !value.IsZero()
				noteSetFields(value, set)
			}
		}
	}
}
