package operate

import (
	"fmt"
	"strings"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/admin/client"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

// A message has two ids: the broker's, which listings show and the API takes,
// and its sender's message id, which is all that a send knows. The commands take either.

func isBrokerID(id string) bool {
	_, err := engine.ParseMessageID(id)
	return err == nil
}

func jmsSpelling(messageID string) string {
	return string(message.AppendMessageID(nil, message.EncodeID(nil, []byte(messageID))))
}

// unambiguous spells a message id so that it cannot pass for the broker's.
func unambiguous(messageID string) string {
	if isBrokerID(messageID) {
		return jmsSpelling(messageID)
	}
	return messageID
}

// brokerID returns the broker's id of the one message in the queue that has id, of either kind.
func (r *Run) brokerID(id string) (string, error) {
	if isBrokerID(id) {
		return id, nil
	}
	selector := "JMSMessageID = '" + strings.ReplaceAll(jmsSpelling(id), "'", "''") + "'"
	page, err := client.Get[api.MessagePage](r, r.Client, r.queuePath("messages")+client.Query("selector", selector, "limit", "2", "body_bytes", "0"))
	if err != nil {
		return "", err
	}
	r.warnUnreachable(page.Unreachable)
	switch len(page.Messages) {
	case 0:
		return "", fmt.Errorf("there is no message %q in %q: it may be delayed, or have been consumed or moved", id, r.Args[0])
	case 1:
		return page.Messages[0].ID, nil
	}
	return "", fmt.Errorf("several messages in %q have the message id %q: give an ID from `waggle message list`, or use --selector %q", r.Args[0], id, selector)
}
