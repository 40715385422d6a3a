// Package global holds what every command shares: the flags that say where the
// broker is and how to log in, the exit codes, and the terminal.
package global

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/Azure/go-amqp"
	"github.com/spf13/cobra"

	"github.com/wagglemq/waggle/admin/client"
	"github.com/wagglemq/waggle/internal/config"
)

// DefaultURL is the HTTP address of a broker that nobody configured.
const DefaultURL = "http://127.0.0.1:8161"

// Flags are filled in before a command runs. The environment is read by
// [Flags.Resolve] and not used as the flags' defaults, so help never prints a secret.
type Flags struct {
	JSON bool

	url, user, password, token string
	ca, cert, key              string
}

// Register adds the shared flags to the root command.
func Register(root *cobra.Command) *Flags {
	f, set := &Flags{}, root.PersistentFlags()
	set.BoolVar(&f.JSON, "json", false, "print JSON, for scripts")
	set.StringVar(&f.url, "url", "", "`URL` of the broker (WAGGLE_URL; default "+DefaultURL+")")
	set.StringVar(&f.user, "user", "", "log in as `NAME` (WAGGLE_USER)")
	set.StringVar(&f.password, "password", "", "log in with this `TEXT` (better: WAGGLE_PASSWORD)")
	set.StringVar(&f.token, "token", "", "log in with this bearer `TOKEN` (better: WAGGLE_TOKEN)")
	set.StringVar(&f.ca, "tls-ca", "", "trust the certificates in this PEM `FILE` (WAGGLE_TLS_CA)")
	set.StringVar(&f.cert, "tls-cert", "", "log in with the client certificate in this PEM `FILE` (WAGGLE_TLS_CERT)")
	set.StringVar(&f.key, "tls-key", "", "PEM `FILE` with that certificate's key (WAGGLE_TLS_KEY)")
	return f
}

// Remote is a broker and the way to log in to it.
type Remote struct {
	URL                   *url.URL // without credentials or a final slash
	User, Password, Token string
	TLS                   *tls.Config
}

// Resolve merges flags and environment. fallbackURL applies when neither names a broker.
func (f *Flags) Resolve(fallbackURL string) (*Remote, error) {
	text := cmp.Or(f.url, os.Getenv("WAGGLE_URL"), fallbackURL)
	if !strings.Contains(text, "://") {
		scheme, _, _ := strings.Cut(fallbackURL, "://")
		text = scheme + "://" + text
	}
	address, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || address.Host == "" {
		// The text may hold a password, so it is not repeated.
		return nil, fmt.Errorf("--url is not a URL: write one like %s", fallbackURL)
	}
	urlPassword, _ := address.User.Password()
	remote := &Remote{
		URL:      address,
		User:     cmp.Or(f.user, address.User.Username(), os.Getenv("WAGGLE_USER")),
		Password: cmp.Or(f.password, urlPassword, os.Getenv("WAGGLE_PASSWORD")),
		Token:    cmp.Or(f.token, os.Getenv("WAGGLE_TOKEN")),
	}
	address.User = nil
	remote.TLS, err = f.tlsConfig()
	return remote, err
}

func (f *Flags) tlsConfig() (*tls.Config, error) {
	result := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := cmp.Or(f.ca, os.Getenv("WAGGLE_TLS_CA")); path != "" {
		var err error
		if result.RootCAs, err = config.LoadAuthorities(config.Path(path)); err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
	}
	cert, key := cmp.Or(f.cert, os.Getenv("WAGGLE_TLS_CERT")), cmp.Or(f.key, os.Getenv("WAGGLE_TLS_KEY"))
	switch {
	case cert != "":
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		result.Certificates = []tls.Certificate{pair}
	case key != "":
		return nil, errors.New("--tls-key has no effect without --tls-cert")
	}
	return result, nil
}

// Header returns the HTTP header that logs in.
func (r *Remote) Header() http.Header {
	request := http.Request{Header: http.Header{}}
	if r.Token != "" {
		request.Header.Set("Authorization", "Bearer "+r.Token)
	} else if r.User != "" {
		request.SetBasicAuth(r.User, r.Password)
	}
	return request.Header
}

// HTTPClient returns a client with the TLS settings. Add [Remote.Header] to each request.
func (r *Remote) HTTPClient() *http.Client {
	return &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: r.TLS}}
}

// API returns a client of the HTTP API that logs in.
func (r *Remote) API() *client.Client { return client.New(r.URL, r.HTTPClient(), r.Header()) }

// SASL returns the way to log in over AMQP. A token goes as the password.
func (r *Remote) SASL() amqp.SASLType {
	switch {
	case r.Token != "" || r.User != "":
		return amqp.SASLTypePlain(r.User, cmp.Or(r.Token, r.Password))
	case len(r.TLS.Certificates) > 0:
		return amqp.SASLTypeExternal("")
	}
	return amqp.SASLTypeAnonymous()
}

// PrintJSON writes value as one line.
func PrintJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// RefuseLoginFlags keeps the flags that reach a broker from being ignored by a
// command that reaches none. why completes "has no effect ...".
func RefuseLoginFlags(cmd *cobra.Command, why string, except ...string) error {
	for _, name := range []string{"url", "user", "password", "token", "tls-ca", "tls-cert", "tls-key"} {
		if cmd.Flags().Changed(name) && !slices.Contains(except, name) {
			return Misuse("--%s has no effect %s", name, why)
		}
	}
	return nil
}
