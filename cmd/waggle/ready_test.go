package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/wagglemq/waggle/interop/broker"
)

func TestReadySaysWhyNotInWords(t *testing.T) {
	t.Parallel()
	b, s := broker.Start(t, broker.Options{Args: broker.ClusterArgs(t, "n", 3)[0]}), newShell(t)
	if _, stderr, code := s.run("ready", "--url", "http://"+b.HTTP); code != 1 || !strings.Contains(stderr, "node") || strings.Contains(stderr, "{") {
		t.Errorf("waggle ready exited with %d and %q, want 1 and the reason alone", code, stderr)
	}

	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	s.fails(1, "answered 404 Not Found, not as Waggle does", "ready", "--url", other.URL)
}
