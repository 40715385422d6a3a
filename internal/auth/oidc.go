package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/internal/config"
)

const (
	// rediscoverAfter bounds how long a key that the issuer has withdrawn is still believed.
	rediscoverAfter = 15 * time.Minute
	// retryAfter spares an issuer that is down.
	retryAfter = 2 * time.Second
)

// issuer verifies bearer tokens. It contacts the issuer on first use, so that
// the broker starts, and serves passwords, while the issuer is down.
type issuer struct {
	settings config.OIDC
	client   *http.Client
	tls      *tls.Config
	now      func() time.Time

	turn     chan struct{} // guards the rest, and can be waited for with a deadline
	verifier *oidc.IDTokenVerifier
	next     time.Time // when to ask the issuer again
}

func newIssuer(settings *config.OIDC, now func() time.Time) (_ *issuer, err error) {
	if settings == nil {
		return nil, nil
	}
	i := &issuer{settings: *settings, now: now, tls: &tls.Config{}, turn: make(chan struct{}, 1)}
	if settings.CA != "" {
		if i.tls.RootCAs, err = config.LoadAuthorities(settings.CA); err != nil {
			return nil, fmt.Errorf("oidc.ca: %w", err)
		}
	}
	i.client = &http.Client{
		Timeout:   outsideTimeout / 2,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: i.tls, IdleConnTimeout: time.Minute},
	}
	return i, nil
}

func (i *issuer) sameAs(other *issuer) bool {
	return i != nil && other != nil && i.settings == other.settings && i.tls.RootCAs.Equal(other.tls.RootCAs)
}

func (i *issuer) discover(ctx context.Context, log *slog.Logger) *oidc.IDTokenVerifier {
	select {
	case i.turn <- struct{}{}:
		defer func() { <-i.turn }()
	case <-ctx.Done():
		return nil
	}
	if i.now().Before(i.next) {
		return i.verifier
	}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.settings.Issuer)
	if err != nil {
		log.Error("cannot reach the OIDC issuer", "issuer", i.settings.Issuer, "error", err)
		if i.next = i.now().Add(retryAfter); i.verifier != nil {
			i.next = i.now().Add(time.Minute) // the keys at hand still serve
		}
		return i.verifier
	}
	i.next = i.now().Add(rediscoverAfter)
	i.verifier = provider.Verifier(&oidc.Config{
		ClientID: i.settings.Audience,
		Now:      i.now,
		// Access tokens need not use the algorithms that the issuer lists for ID tokens.
		SupportedSigningAlgs: []string{
			oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
		},
	})
	return i.verifier
}

func (i *issuer) verify(ctx context.Context, text string, log *slog.Logger) (Verdict, error) {
	refuse := func(format string, args ...any) (Verdict, error) {
		return Verdict{}, engine.Errorf(engine.Unauthorized, format, args...)
	}
	if !isJWT(text) {
		return refuse("the token is not a signed JWT")
	}
	verifier := i.discover(ctx, log)
	if verifier == nil {
		return Verdict{}, engine.Errorf(engine.Unavailable, "the broker cannot reach the issuer of tokens: try again, or see its log")
	}
	token, err := verifier.Verify(ctx, text)
	if expired, ok := errors.AsType[*oidc.TokenExpiredError](err); ok {
		return refuse("the token expired at %s: get a new one", expired.Expiry.UTC().Format(time.RFC3339))
	} else if err != nil {
		return refuse("the token is not valid here: %.300s", strings.TrimPrefix(err.Error(), "oidc: "))
	}
	var claims map[string]any
	if err := token.Claims(&claims); err != nil {
		return refuse("the token's claims cannot be read: %v", err)
	}
	verdict := Verdict{Expires: token.Expiry}
	if verdict.User, _ = claim(claims, i.settings.UserClaim).(string); verdict.User == "" {
		return refuse("the token has no %q claim to name its user", i.settings.UserClaim)
	}
	switch roles := claim(claims, i.settings.RolesClaim).(type) {
	case string: // as in "scope"
		verdict.Roles = strings.Fields(roles)
	case []any:
		for _, role := range roles {
			if name, ok := role.(string); ok {
				verdict.Roles = append(verdict.Roles, name)
			}
		}
	}
	return verdict, nil
}

// claim finds a claim by its name, which may hold dots itself, or by a dotted path.
func claim(claims map[string]any, path string) any {
	if value, ok := claims[path]; ok {
		return value
	}
	outer, rest, _ := strings.Cut(path, ".")
	if inner, ok := claims[outer].(map[string]any); ok {
		return claim(inner, rest)
	}
	return nil
}
