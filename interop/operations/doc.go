// Package operations tests backup, restore and the API's guards on the real
// binary. It is not a supported API.
package operations
