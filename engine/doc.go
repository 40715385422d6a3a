// Package engine holds Waggle's destinations and their JMS semantics:
// routing, dispatch, transactions, redelivery, expiry and paging. It knows no
// sockets and no Pebble. It is not a supported API; use the root package.
//
// An adapter opens one [Conn] for each client and never waits for the disk.
// It hands over sends and settlements, calls [Conn.Flush] once for each read,
// and collects confirmations and deliveries when the engine wakes it.
package engine
