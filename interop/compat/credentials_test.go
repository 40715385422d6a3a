//go:build interop

package compat

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
)

const storePassword = "test-store"

// writeCertificates leaves in dir the broker's server.pem and server.key, and for
// Java trust.p12, which trusts it, and client.p12, whose certificate is client.pem.
func writeCertificates(t *testing.T, dir string) {
	key := testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test broker"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	for name, block := range map[string]*pem.Block{
		"server.pem": {Type: "CERTIFICATE", Bytes: testkit.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))},
		"server.key": {Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(key))},
	} {
		if err := os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range [][]string{
		{"-importcert", "-noprompt", "-keystore", "trust.p12", "-file", "server.pem"},
		{"-genkeypair", "-keystore", "client.p12", "-keyalg", "EC", "-dname", "CN=billing,O=Hive"},
		{"-exportcert", "-keystore", "client.p12", "-rfc", "-file", "client.pem"},
	} {
		keytool := exec.Command("keytool", append(args, "-storepass", storePassword, "-J-XX:TieredStopAtLevel=1")...)
		keytool.Dir = dir
		if output, err := keytool.CombinedOutput(); err != nil {
			t.Fatalf("keytool %s: %v\n%s", args[0], err, output)
		}
	}
}

// An issuer is the least of OpenID Connect: discovery, a key, and signed tokens.
type issuer struct {
	*httptest.Server
	key *rsa.PrivateKey
}

var base64URL = base64.RawURLEncoding.EncodeToString

func startIssuer(t *testing.T) *issuer {
	routes := http.NewServeMux()
	i := &issuer{httptest.NewServer(routes), testkit.Must(rsa.GenerateKey(rand.Reader, 2048))}
	t.Cleanup(i.Close)
	key := map[string]string{"kty": "RSA", "n": base64URL(i.key.N.Bytes()), "e": base64URL(big.NewInt(int64(i.key.E)).Bytes())}
	for path, document := range map[string]map[string]any{
		"/.well-known/openid-configuration": {"issuer": i.URL, "jwks_uri": i.URL + "/keys"},
		"/keys":                             {"keys": []any{key}},
	} {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(document) })
	}
	return i
}

func (i *issuer) token(user, audience string, lifetime time.Duration) string {
	claims := map[string]any{"iss": i.URL, "aud": audience, "sub": user, "roles": []string{"orders"}, "exp": time.Now().Add(lifetime).Unix()}
	signed := base64URL([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + base64URL(testkit.Must(json.Marshal(claims)))
	digest := sha256.Sum256([]byte(signed))
	return signed + "." + base64URL(testkit.Must(rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])))
}
