// Package gateway checks bridges, diverts and imports of the real binary against real brokers.
// It has only tests.
package gateway
