// Package operate tests what an operator sees, with the real tools against the
// real binary: the console in Chromium, Prometheus, and an OTLP receiver.
// `make interop` runs it. It is not a supported API.
package operate
