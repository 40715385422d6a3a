// Package deploy runs the commands and settings in deploy/ on local processes.
// It has only tests.
package deploy
