// Package powerloss runs the engine on the real store over a filesystem that
// loses unsynced data or fails, and checks the history. It holds only tests.
package powerloss
