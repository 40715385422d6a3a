package corefilter

import "testing"

func TestASelectorAndItsFilterConvertToEachOther(t *testing.T) {
	for selector, filter := range map[string]string{
		"":                                     "",
		"JMSPriority > 4 AND JMSXGroupID='a'":  "AMQPriority > 4 AND AMQGroupID='a'",
		"JMSDeliveryMode <> 'NON_PERSISTENT'":  "AMQDurable <> 'NON_DURABLE'",
		"note = 'JMSPriority AMQPriority'":     "note = 'JMSPriority AMQPriority'",
		"goods = 'DURABLE'":                    "goods = 'DURABLE'",
		"éAMQPriority = 1 OR JMSPriorityé = 2": "éAMQPriority = 1 OR JMSPriorityé = 2",
	} {
		if got := FromSelector(selector); got != filter {
			t.Errorf("FromSelector(%q) = %q, want %q", selector, got, filter)
		}
		if got := ToSelector(filter); got != selector {
			t.Errorf("ToSelector(%q) = %q, want %q", filter, got, selector)
		}
	}
}

func TestTheNoLocalTestIsCutOffAgain(t *testing.T) {
	for filter, marked := range map[string]string{
		"":      "__AMQ_CID<>'shop'",
		"n = 1": "n = 1 AND __AMQ_CID<>'shop'",
	} {
		if got := AddNoLocal(filter, "shop"); got != marked {
			t.Errorf("AddNoLocal(%q) = %q, want %q", filter, got, marked)
		}
		if rest, noLocal := CutNoLocal(marked); rest != filter || !noLocal {
			t.Errorf("CutNoLocal(%q) = %q, %v", marked, rest, noLocal)
		}
		if rest, noLocal := CutNoLocal(filter); rest != filter || noLocal {
			t.Errorf("CutNoLocal(%q) = %q, %v", filter, rest, noLocal)
		}
	}
}
