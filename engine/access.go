package engine

import "github.com/wagglemq/waggle/protocol/message"

// Permission is a right on a destination.
type Permission uint8

// The rights that a role can grant.
const (
	MaySend Permission = iota
	MayConsume
	MayBrowse
	MayCreate
	MayDelete
	MayManage
)

func (p Permission) String() string {
	return [...]string{"send", "consume", "browse", "create", "delete", "manage"}[p]
}

// Identity is who a connection acts as. Its answers may change; the owner of
// the rules then calls [Engine.Reauthorize]. Its methods must be quick, safe
// for concurrent use, and must not call the engine.
//
// Temporary destinations need no right: anyone who knows the name may send,
// and only the owner may consume.
type Identity interface {
	// User is the name stamped on messages as their user id. An empty one stamps nothing.
	User() string
	// Allowed is asked about plain names, and once about a wildcard
	// subscription's pattern: there it means "for some matching topic".
	Allowed(Permission, Address) bool
	// Check returns why the login no longer holds, such as a removed user or
	// an expired token. The engine asks every second and ends the connection.
	Check() error
}

// Hooks observe, change or refuse what passes. A nil hook costs nothing.
// They run on the connection's goroutine with no queue locked, and must not
// call that connection. A plain error counts as [Refused].
type Hooks struct {
	Connect func(*ConnInfo) error
	// Denied reports a missing right, for the audit log.
	Denied func(*ConnInfo, Permission, Address)
	// Send may replace *m, but must not write to m.Data or keep it.
	Send func(c *ConnInfo, to Address, m *message.Message) error
	// Deliver may replace d.Data for this delivery. An error withholds the
	// message from this consumer, which counts as a failed delivery.
	Deliver func(c *ConnInfo, queue string, d *Delivery) error
	// Settle's error turns the outcome into [Fail].
	Settle func(c *ConnInfo, queue string, id MessageID, outcome Outcome) error
}
