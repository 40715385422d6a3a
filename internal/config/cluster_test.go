package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestAClusterThatCouldNotStartIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"cluster: {address: '127.0.0.1:7946'}":           "",
		"cluster: {address: '10.0.0.1:7946', secret: s}": "",
		"cluster: {address: '10.0.0.1:7946'}":            "line 1: cluster.address: 10.0.0.1:7946 is not a loopback address, so it needs --cluster-secret",
		"cluster: {address: ':7946'}":                    "needs --cluster-secret",
		"cluster: {address: '127.0.0.1:0'}":              "needs a fixed port",
		"cluster: {address: '127.0.0.1:65535'}":          "no next port",
		"cluster: {address: '127.0.0.1:5672'}":           "clients are served on 127.0.0.1:5672",
		"cluster: {address: '127.0.0.1:8160'}":           "clients are served on 127.0.0.1:8161",
	} {
		_, err := Load(Source{Text: []byte(text), DefaultPorts: true})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestTheClusterSecretMayBeOutsideTheFile(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "waggle.yaml"), "cluster: {address: '10.0.0.1:7946'}")
	if _, err := Load(Source{File: path, Getenv: environment("WAGGLE_CLUSTER_SECRET", "s")}); err != nil {
		t.Errorf("with the variable: %v", err)
	}
	if _, err := LoadWithoutEnvironment(path); err != nil {
		t.Errorf("for someone who lacks the variable: %v", err)
	}
}
