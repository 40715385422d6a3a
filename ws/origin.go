package ws

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/wagglemq/waggle/protocol"
)

// checkOrigin keeps foreign web pages out. Browsers always send Origin on a
// WebSocket, so a request without one comes from a program.
func (u *upgrader) checkOrigin(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin == "" || OriginListed(u.Origins, origin) {
		return nil
	}
	host := hostName(r.Host)
	var pageHost string
	if page, err := url.Parse(origin); err == nil {
		pageHost = hostName(page.Host)
	}
	switch {
	case isLoopback(host) && isLoopback(pageHost):
		return nil
	case pageHost == "" || pageHost != host:
		return forbidden("pages from %.200q may not connect: list that origin in the acceptor's WebSocket origins", origin)
	case !isAddress(host) && (u.Open == nil || u.Open()):
		return forbidden("a broker with no users takes no pages under the DNS name %.200q: use localhost or an IP address, add users, or list the origin", host)
	}
	return nil
}

func forbidden(format string, args ...any) error {
	return &protocol.HTTPError{Status: http.StatusForbidden, Text: fmt.Sprintf(format, args...)}
}

// OriginListed reports whether a page's origin fits a list such as [Options.Origins].
func OriginListed(origins []string, origin string) bool {
	return slices.ContainsFunc(origins, func(listed string) bool { return originMatches(listed, origin) })
}

func originMatches(listed, origin string) bool {
	listed, origin = canonicalOrigin(listed), canonicalOrigin(origin)
	if scheme, domain, ok := strings.Cut(listed, "://*."); ok {
		return strings.HasPrefix(origin, scheme+"://") && strings.HasSuffix(origin, "."+domain)
	}
	return listed == "*" || listed == origin
}

func canonicalOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(origin), "/")
	if strings.HasPrefix(origin, "https://") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}

func hostName(hostPort string) string {
	return strings.ToLower((&url.URL{Host: hostPort}).Hostname())
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || err == nil && address.IsLoopback()
}
