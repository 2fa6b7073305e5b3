package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hashfold/hashfold/router"
)

// decode fills *dst from node, by yaml tags. The library's own decoder quotes
// the value that it rejects, which may be a password on the wrong line. Errors
// here give the line and the key, and never the value.
func decode[T any](node *yaml.Node, dst *T, key string) error {
	return decodeValue(node, reflect.ValueOf(dst).Elem(), key)
}

func decodeValue(node *yaml.Node, v reflect.Value, key string) error {
	node = cmp.Or(node.Alias, node)
	if !strings.HasPrefix(node.ShortTag(), "!!") {
		return fault(node, key, errors.New(`a value that starts with "!" needs quotes`))
	}
	if b, ok := v.Addr().Interface().(*Backend); ok {
		return decodeBackend(node, b, key)
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case isNull(node):
		return nil
	case v.Kind() == reflect.Struct && !isText:
		return decodeStruct(node, v, key)
	case v.Kind() == reflect.Slice:
		return decodeList(node, v, key)
	case node.Kind != yaml.ScalarNode:
		return fault(node, key, errors.New("want a single value (text with brackets, braces or a colon needs quotes)"))
	default:
		return fault(node, key, setScalar(v, node.Value))
	}
}

func decodeBackend(node *yaml.Node, b *Backend, key string) (err error) {
	if node.Kind == yaml.ScalarNode {
		*b, err = ParseBackend(node.Value)
		return fault(node, key, err)
	}
	b.Weight = 1
	if err := decodeStruct(node, reflect.ValueOf(b).Elem(), key); err != nil {
		return err
	}
	return fault(node, key, b.complete())
}

func decodeList(node *yaml.Node, v reflect.Value, key string) error {
	if node.Kind != yaml.SequenceNode {
		return fault(node, key, errors.New("want a list, such as [a, b]"))
	}
	v.Set(reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if isNull(item) {
			return fault(item, key, errors.New("this entry is empty"))
		}
		if err := decodeValue(item, v.Index(i), key); err != nil {
			return err
		}
	}
	return nil
}

func decodeStruct(node *yaml.Node, v reflect.Value, parent string) error {
	if node.Kind != yaml.MappingNode {
		return fault(node, parent, errors.New(`want lines of the form "key: value"`))
	}
	var known []string
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		if name := field.Tag.Get("yaml"); name != "" {
			known, fields[name] = append(known, name), field
		}
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], pair[1]
		field, ok := fields[name.Value]
		if !ok {
			return fault(name, parent, unknownKey(name, value, known))
		}
		key := strings.TrimPrefix(parent+"."+name.Value, ".")
		if line, ok := seen[key]; ok {
			return fault(name, key, fmt.Errorf("already set on line %d", line))
		}
		seen[key] = name.Line
		dst := v.FieldByIndex(field.Index)
		if err := decodeValue(value, dst, key); err != nil {
			return err
		}
		// A default in place of such a value would open a proxy, or misplace keys.
		if field.Tag.Get("nonempty") != "" && (isNull(value) || dst.IsZero()) {
			return fault(name, key, errors.New(`is empty: give a value (in quotes, if it starts with "#" or "&"), or remove the key`))
		}
	}
	return nil
}

var plainKey = regexp.MustCompile(`^[\w.-]+$`)

func unknownKey(name, value *yaml.Node, known []string) error {
	choices := strings.Join(known, ", ")
	// In {password: a,b} and {password:a}, YAML takes part of a password for a key.
	if isNull(value) || !plainKey.MatchString(name.Value) {
		return fmt.Errorf("unknown key; the keys here are %s", choices)
	}
	return fmt.Errorf("unknown key %q; the keys here are %s", name.Value, choices)
}

func setScalar(v reflect.Value, text string) error {
	var err error
	var want string
	switch dst := v.Addr().Interface().(type) {
	case *string:
		*dst = text
	case *router.Scheme:
		return choose(dst, text, router.Slots, router.Consistent, router.Modulo, router.Range, router.Ketama, router.Modula)
	case *slog.Level:
		want, err = "one of debug, info, warn, error", dst.UnmarshalText([]byte(text))
	case encoding.TextUnmarshaler:
		return dst.UnmarshalText([]byte(text))
	case *time.Duration:
		want = "a duration with its unit, such as 500ms or 10s"
		*dst, err = time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	case *bool:
		want = "true or false"
		err = (&yaml.Node{Kind: yaml.ScalarNode, Value: strings.ToLower(text)}).Decode(dst)
	default:
		want = "a whole number"
		var n int64
		n, err = strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, v.Type().Bits())
		v.SetInt(n)
	}
	if err != nil {
		return errors.New("want " + want)
	}
	return nil
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// fault says where in the file err arose. It returns nil if err is nil.
func fault(node *yaml.Node, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case key == "":
		return fmt.Errorf("line %d: %w", node.Line, err)
	default:
		return fmt.Errorf("line %d: %s: %w", node.Line, key, err)
	}
}
