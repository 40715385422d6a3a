package config

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// field is one key of a section, read from the tags that the package doc lists.
type field struct {
	key      string
	index    []int
	kind     reflect.Type
	required bool
	inline   bool // the key is in an embedded section
	tag      reflect.StructTag
}

// knownFields has the result of fieldsOf for each type. Every flag asks for it, which would cost a millisecond at each start.
var knownFields sync.Map

// fieldsOf returns a slice that is shared, and must not be changed.
func fieldsOf(section reflect.Type) []field {
	if fields, known := knownFields.Load(section); known {
		return fields.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(section) {
		if key, option, _ := strings.Cut(f.Tag.Get("key"), ","); key != "" {
			fields = append(fields, field{key, f.Index, f.Type, option == "required", len(f.Index) > 1, f.Tag})
		}
	}
	knownFields.Store(section, fields)
	return fields
}

func (f field) of(section reflect.Value) reflect.Value { return section.FieldByIndex(f.index) }

func (f field) enum() []string { return strings.Fields(f.tag.Get("enum")) }

// live reports whether a reload applies the field, given whether a reload applies its section.
func (f field) live(sectionLive bool) bool {
	if apply := f.tag.Get("apply"); apply != "" {
		return apply == "live"
	}
	return sectionLive
}

func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[Secret]()
}

func isSectionList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isSection(t.Elem()) }

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func joinKey(section, key string) string {
	if section == "" {
		return key
	}
	return section + "." + key
}

// itemNamer gives the items of one list their keys, such as users[alice].
// Items go by name and not position, so that a reload can tell what changed.
type itemNamer struct {
	list string
	seen map[string]int
}

func (n *itemNamer) next(name string) string {
	if n.seen == nil {
		n.seen = map[string]int{}
	}
	n.seen[name]++
	if n.seen[name] > 1 {
		name = fmt.Sprintf("%s (%d)", name, n.seen[name])
	}
	return n.list + "[" + name + "]"
}

func itemKeys(listKey string, list reflect.Value) []string {
	namer, keys := itemNamer{list: listKey}, make([]string, list.Len())
	name := fieldsOf(list.Type().Elem())[0]
	for i := range keys {
		keys[i] = namer.next(format(name.of(list.Index(i))))
	}
	return keys
}

// format spells a value that is not a section as the file would.
func format(v reflect.Value) string {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return ""
		}
		return format(v.Elem())
	case reflect.Slice:
		items := make([]string, v.Len())
		for i := range items {
			items[i] = format(v.Index(i))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case reflect.Float64:
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	}
	if d, ok := v.Interface().(time.Duration); ok {
		return formatDuration(d)
	}
	return fmt.Sprint(v.Interface())
}

func sortedKeys(m reflect.Value) []reflect.Value {
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	return keys
}

// leaf is one value with its full key.
type leaf struct {
	key   string
	value reflect.Value
	live  bool
}

// leaves lists the values under v in the definition's order. Absent optional ones are left out.
func leaves(key string, v reflect.Value, live bool, out []leaf) []leaf {
	switch {
	case v.Kind() == reflect.Pointer:
		if !v.IsNil() {
			out = leaves(key, v.Elem(), live, out)
		}
	case isSection(v.Type()):
		for _, f := range fieldsOf(v.Type()) {
			out = leaves(joinKey(key, f.key), f.of(v), f.live(live), out)
		}
	case isSectionList(v.Type()):
		for i, itemKey := range itemKeys(key, v) {
			out = leaves(itemKey, v.Index(i), live, out)
		}
	case v.Kind() == reflect.Map:
		for _, name := range sortedKeys(v) {
			out = leaves(joinKey(key, name.String()), v.MapIndex(name), live, out)
		}
	default:
		out = append(out, leaf{key, v, live})
	}
	return out
}

func (c *Config) leaves() []leaf { return leaves("", reflect.ValueOf(c), true, nil) }
