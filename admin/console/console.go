// Package console serves the web console: static files that use only the
// public HTTP API. It is not a supported API.
//
// The files under assets are served as written, so there is no build step.
// Those under assets/lib are released builds, which `make console-libs` refreshes.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

//go:embed assets
var assets embed.FS

// contentType does not ask the host, whose tables may lack or mistake
// JavaScript; a browser refuses a module of any other type.
func contentType(name string) string {
	switch path.Ext(name) {
	case ".html":
		return "text/html; charset=utf-8"
	case ".js", ".mjs":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	}
	return "text/plain; charset=utf-8"
}

// Handler serves the console at "/". Its links are relative, so it also works
// under a proxy's path prefix.
func Handler() http.Handler {
	policy := sync.OnceValue(securityPolicy)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy())
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "the console takes only GET; the API is under /api/v1/", http.StatusMethodNotAllowed)
			return
		}
		name := strings.TrimPrefix(r.URL.Path, "/")
		if name == "" {
			name = "index.html"
		}
		content, err := assets.ReadFile("assets/" + name)
		if err != nil {
			http.Error(w, "no such page: the console is at / and the API under /api/v1/", http.StatusNotFound)
			return
		}
		header.Set("Content-Type", contentType(name))
		// Browsers check at each load, so an upgrade never mixes old and new modules.
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", `"`+digest(content)+`"`)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}

// securityPolicy allows the console's own files and its import map, which
// cannot be a file. Trusted Types make any write of markup from script fail.
func securityPolicy() string {
	index, _ := assets.ReadFile("assets/index.html") // embedded, so it is there
	_, rest, _ := bytes.Cut(index, []byte(`<script type="importmap">`))
	importMap, _, _ := bytes.Cut(rest, []byte("</script>"))
	// A browser hashes the text after reading CRLF as LF, and a checkout may have either.
	importMap = bytes.ReplaceAll(importMap, []byte("\r\n"), []byte("\n"))
	return "default-src 'none'; script-src 'self' 'sha256-" + digest(importMap) + "'; style-src 'self'; " +
		"img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}
