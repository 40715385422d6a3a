package message

import "github.com/wagglemq/waggle/protocol/codec"

// section numbers the parts of a message in the order in which they must come.
type section uint8

const (
	sectionHeader section = iota
	sectionDeliveryAnnotations
	sectionAnnotations
	sectionProperties
	sectionApplication
	sectionData
	sectionSequence
	sectionValue
	sectionFooter

	sectionUnknown // the bytes are not a section
	sectionCut     // the bytes end before the descriptor does
)

// headerCode is the header's descriptor. The other sections count up from it.
const headerCode = 0x70

var sectionNames = [...]struct{ name, symbol string }{
	{"header", "amqp:header:list"},
	{"delivery-annotations", "amqp:delivery-annotations:map"},
	{"message-annotations", "amqp:message-annotations:map"},
	{"properties", "amqp:properties:list"},
	{"application-properties", "amqp:application-properties:map"},
	{"data", "amqp:data:binary"},
	{"amqp-sequence", "amqp:amqp-sequence:list"},
	{"amqp-value", "amqp:amqp-value:*"},
	{"footer", "amqp:footer:map"},
}

// maxDescriptorSize is above the length of every section's descriptor.
const maxDescriptorSize = 48

func (s section) String() string { return sectionNames[s].name }

func (s section) appendDescriptor(dst []byte) []byte {
	return append(dst, codec.CodeDescribed, codec.CodeSmallUlong, headerCode+byte(s))
}

// sectionAt identifies the section that starts b, and the length of its descriptor.
func sectionAt(b []byte) (section, int) {
	if len(b) >= 3 && b[0] == codec.CodeDescribed && b[1] == codec.CodeSmallUlong && b[2]-headerCode <= byte(sectionFooter) {
		return section(b[2] - headerCode), 3
	}
	return unusualSectionAt(b)
}

func unusualSectionAt(b []byte) (section, int) {
	if len(b) == 0 {
		return sectionCut, 0
	}
	if b[0] != codec.CodeDescribed {
		return sectionUnknown, 0
	}
	descriptor, _ := codec.Split(b[1:])
	if descriptor == nil && len(b) < maxDescriptorSize {
		return sectionCut, 0
	}
	switch descriptor.Kind() {
	case codec.KindUlong:
		if code, _ := descriptor.Uint(); code-headerCode <= uint64(sectionFooter) {
			return section(code - headerCode), 1 + len(descriptor)
		}
	case codec.KindSymbol:
		for s := range sectionNames {
			if string(descriptor.Bytes()) == sectionNames[s].symbol {
				return section(s), 1 + len(descriptor)
			}
		}
	}
	return sectionUnknown, 0
}

// HeadSize measures the sections before the body, given the first bytes of a
// message. It reports false if it needs more bytes to tell. An adapter may put
// everything from that offset on into a [Tail]. For bytes that are no message
// it stops at the fault, which [Message.Parse] will then name.
func HeadSize(prefix []byte) (size int, known bool) {
	for next := sectionHeader; ; {
		s, descriptorSize := sectionAt(prefix[size:])
		if s == sectionCut {
			return size, false
		}
		if s >= sectionData || s < next {
			return size, true
		}
		n := codec.Size(prefix[size+descriptorSize:])
		if n < 0 {
			return size, false
		}
		size, next = size+descriptorSize+n, s+1
	}
}
