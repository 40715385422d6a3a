package config

import (
	"bytes"
	"reflect"
	"time"

	"go.yaml.in/yaml/v3"
)

// Marshal prints a configuration as YAML, leaving out defaults. A secret is
// printed as where it comes from, or else as a mark that [Load] refuses.
func Marshal(c *Config) ([]byte, error) { return encode(toNode(reflect.ValueOf(c))) }

func encode(node *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(node); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// Document returns a section as maps and lists for encoding/json, in the file's
// spelling, without defaults and with secrets hidden.
func Document(section any) map[string]any {
	document := map[string]any{}
	if err := toNode(reflect.ValueOf(section)).Decode(&document); err != nil {
		panic("config: a section did not print as a mapping: " + err.Error())
	}
	return document
}

func mappingNode(pairs ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: pairs}
}

func toNode(v reflect.Value) *yaml.Node {
	v = reflect.Indirect(v)
	switch value := v.Interface().(type) {
	case Secret:
		return value.node()
	case Size, time.Duration:
		return textNode(format(v))
	}
	switch v.Kind() {
	case reflect.Struct:
		return sectionNode(v)
	case reflect.Slice:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		if !isSectionList(v.Type()) {
			list.Style = yaml.FlowStyle
		}
		for i := range v.Len() {
			list.Content = append(list.Content, toNode(v.Index(i)))
		}
		return list
	case reflect.Map:
		mapping := mappingNode()
		for _, name := range sortedKeys(v) {
			mapping.Content = append(mapping.Content, textNode(name.String()), toNode(v.MapIndex(name)))
		}
		return mapping
	case reflect.String:
		return textNode(v.String())
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: format(v)}
}

func sectionNode(v reflect.Value) *yaml.Node {
	mapping, defaults := mappingNode(), reflect.New(v.Type()).Elem()
	setDefaults(defaults)
	for _, f := range fieldsOf(v.Type()) {
		value := f.of(v)
		// A zero that could not be written, like an empty word, stands for the default.
		unset := value.IsZero() && (value.Kind() != reflect.Bool && !value.CanInt() || f.tag.Get("min") != "")
		if unset && !isSection(f.kind) || reflect.DeepEqual(value.Interface(), f.of(defaults).Interface()) {
			continue
		}
		if node := toNode(value); !isSection(f.kind) || len(node.Content) > 0 {
			mapping.Content = append(mapping.Content, textNode(f.key), node)
		}
	}
	return mapping
}

func (s Secret) node() *yaml.Node {
	var reference *yaml.Node
	switch {
	case s.shown:
		return textNode(s.Reveal())
	case s.env != "":
		reference = mappingNode(textNode("env"), textNode(s.env))
	case s.file != "":
		reference = mappingNode(textNode("file"), textNode(s.file))
	default:
		return textNode(hidden)
	}
	reference.Style = yaml.FlowStyle
	return reference
}
