package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// TLS names a listener's certificate. The files are read again when they change.
type TLS struct {
	Cert       Path   `key:"cert,required" apply:"live" doc:"PEM file with the certificate chain. It is read again when it changes."`
	Key        Path   `key:"key,required" apply:"live" doc:"PEM file with the private key."`
	ClientCA   Path   `key:"client_ca" apply:"live" doc:"PEM file with the authorities that sign client certificates. It turns mutual TLS on."`
	ClientAuth string `key:"client_auth" default:"require" enum:"require optional" apply:"live" doc:"Whether a client must show a certificate when client_ca is set."`
	MinVersion string `key:"min_version" default:"1.2" enum:"1.2 1.3" apply:"live" doc:"The oldest TLS version to accept."`
}

func (t *TLS) check(at *place) {
	if t.ClientCA == "" {
		at.needless("without client_ca", "client_auth")
	}
	if _, err := t.Load(); err != nil {
		at.errorf("%v", err)
	}
}

// Load reads the files into a server's configuration.
func (t *TLS) Load() (*tls.Config, error) {
	chain, err := readText(string(t.Cert))
	if err != nil {
		return nil, err
	}
	key, err := readText(string(t.Key))
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a PEM certificate and its unencrypted key: %w", t.Cert, t.Key, err)
	}
	server := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if t.MinVersion == "1.3" {
		server.MinVersion = tls.VersionTLS13
	}
	if t.ClientCA != "" {
		server.ClientAuth = tls.RequireAndVerifyClientCert
		if t.ClientAuth == "optional" {
			server.ClientAuth = tls.VerifyClientCertIfGiven
		}
		server.ClientCAs, err = LoadAuthorities(t.ClientCA)
	}
	return server, err
}

// LoadAuthorities reads a PEM file of certificates to trust.
func LoadAuthorities(path Path) (*x509.CertPool, error) {
	text, err := readText(string(path))
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
