// Package rawsocket reads and writes TCP sockets without telling Go's scheduler of each system call.
//
// A call on a non-blocking socket never waits. When the scheduler is told of one, it often hands the
// processor to another thread all the same, which costs up to a tenth of a broker's CPU time.
// Only Linux gets the raw calls, and not under the race detector, which needs the ordinary ones.
package rawsocket
