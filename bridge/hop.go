package bridge

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// annotationTrail lists, as short hashes, the places that a message has been bridged from and to.
const annotationTrail = "x-opt-waggle-trail"

const (
	markLength = 16
	// maxTrail bounds the annotation; the oldest marks go first.
	maxTrail = 128 * (markLength + 1)
)

// place is an address on a broker. It has one mark for each name that the broker goes by.
type place []string

func placeOf(address engine.Address, brokerNames ...string) place {
	var marks place
	for _, name := range brokerNames {
		sum := sha256.Sum256([]byte(name + "\x00" + address.String()))
		marks = append(marks, hex.EncodeToString(sum[:markLength/2]))
	}
	slices.Sort(marks)
	return slices.Compact(marks)
}

func (p place) in(trail string) bool {
	return slices.ContainsFunc(p, func(mark string) bool { return strings.Contains(trail, mark) })
}

// hop is what happens to a message on its way. All of it is outside the bare
// message, except that Artemis reads a duplicate id only from a property.
type hop struct {
	// from and to are nil if no trail is kept.
	from, to   place
	targetKind engine.Kind
	target     product
	// idScope starts each duplicate id; empty means none is given.
	idScope string
}

// loops reports whether the message has been at both ends before. One that an
// application has sent on from somewhere else may visit the target again.
func (h *hop) loops(m *message.Message) bool {
	trail := string(m.Annotation(annotationTrail).Bytes())
	return h.from.in(trail) && h.to.in(trail)
}

// selector adds the opposite of loops to a selector, so that a queue of a
// Waggle keeps such messages for its other consumers.
func (h *hop) selector(own string) string {
	const field = `"m.` + annotationTrail + `"`
	absent := func(p place) string {
		var terms []string
		for _, mark := range p {
			terms = append(terms, fmt.Sprintf("%s NOT LIKE '%%%s%%'", field, mark))
		}
		return "(" + strings.Join(terms, " AND ") + ")"
	}
	fresh := fmt.Sprintf("(%s IS NULL OR %s OR %s)", field, absent(h.from), absent(h.to))
	if strings.TrimSpace(own) == "" {
		return fresh
	}
	// A selector's options must stay in front, and a comment in it ends at the line's end.
	options := selectorOptions.FindString(own)
	return options + "(" + own[len(options):] + "\n) AND " + fresh
}

var selectorOptions = regexp.MustCompile(`^(\s*[a-z_]+:)*`)

// prepare returns the message as the target gets it.
func (h *hop) prepare(p *parcel, now time.Time) *message.Message {
	m := &p.message
	// The delay has been served, and the rest steered the last hop.
	edit := message.Edit{RemoveAnnotations: []string{message.AnnotationDeliveryDelay, message.AnnotationDuplicateID, "x-opt-routing-type"}}
	annotate := func(key string, value any) {
		edit.SetAnnotations = append(edit.SetAnnotations, message.Pair{Key: key, Value: value})
	}
	if h.to != nil {
		trail := string(m.Annotation(annotationTrail).Bytes())
		for _, mark := range slices.Concat(h.from, h.to) {
			if !strings.Contains(trail, mark) {
				trail += " " + mark
			}
		}
		annotate(annotationTrail, strings.ToValidUTF8(strings.TrimSpace(trail[max(len(trail)-maxTrail, 0):]), ""))
	}
	if h.idScope != "" && p.key != "" && m.Property(message.PropertyDuplicateID).IsNull() {
		if id := h.idScope + ":" + p.key; h.target == artemis {
			edit.SetProperties = []message.Pair{{Key: message.PropertyDuplicateID, Value: id}}
		} else {
			annotate(message.AnnotationDuplicateID, id)
		}
	}
	// Artemis routes by this annotation, and drops a topic's message that it is given for a queue.
	if h.target == artemis && !m.Annotation(message.AnnotationDestination).IsNull() {
		switch h.targetKind {
		case engine.Queue:
			annotate(message.AnnotationDestination, message.DestinationQueue)
		case engine.Topic:
			annotate(message.AnnotationDestination, message.DestinationTopic)
		default:
			edit.RemoveAnnotations = append(edit.RemoveAnnotations, message.AnnotationDestination)
		}
	}
	data := m.AppendEdited(make([]byte, 0, len(m.Data)+256), edit)
	if left := max(p.expiresMillis-now.UnixMilli(), 1); p.expiresMillis != 0 && left < int64(m.TTLMillis) {
		data = withTTL(data, uint32(left))
	}
	var out message.Message
	out.Locate(data, m.Tail)
	return &out
}

// withTTL replaces the ttl in data's header, so that a message's life does not start again at each broker.
func withTTL(data []byte, millis uint32) []byte {
	header, rest := codec.Split(data)
	_, fields, _ := header.Described()
	out, mark := codec.BeginList(codec.AppendDescriptor(make([]byte, 0, len(data)+8), 0x70))
	out = codec.Append(codec.Append(out, fields.Index(0)), fields.Index(1))
	return append(codec.EndList(codec.AppendUint(out, millis), mark, 3), rest...)
}
