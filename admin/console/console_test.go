package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

func request(method, target string, header http.Header) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, nil)
	r.Header = header
	w := httptest.NewRecorder()
	Handler().ServeHTTP(w, r)
	return w
}

func TestAnswers(t *testing.T) {
	for _, c := range []struct {
		method, target string
		status         int
		contentType    string
	}{
		{"GET", "/", 200, "text/html"},
		{"HEAD", "/js/main.js", 200, "text/javascript"},
		{"GET", "/lib/preact/preact.mjs", 200, "text/javascript"},
		{"GET", "/lib/preact/LICENSE", 200, "text/plain"},
		{"GET", "/css/base.css", 200, "text/css"},
		{"GET", "/js", 404, "text/plain"},
		{"GET", "/../console.go", 404, "text/plain"},
		{"POST", "/", 405, "text/plain"},
	} {
		w := request(c.method, c.target, nil)
		if got := w.Header().Get("Content-Type"); w.Code != c.status || !strings.HasPrefix(got, c.contentType) {
			t.Errorf("%s %s: got %d %s, want %d %s", c.method, c.target, w.Code, got, c.status, c.contentType)
		}
		policy := w.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s %s: the policy %q is not strict", c.method, c.target, policy)
		}
	}
}

func TestAnUnchangedFileIsNotSentAgain(t *testing.T) {
	tag := request("GET", "/js/main.js", nil).Header().Get("ETag")
	known := http.Header{"If-None-Match": {tag}}
	if w := request("GET", "/js/main.js", known); w.Code != http.StatusNotModified {
		t.Errorf("the same file: got status %d, want 304", w.Code)
	}
	if w := request("GET", "/js/api.js", known); w.Code != http.StatusOK {
		t.Errorf("another file: got status %d, want 200", w.Code)
	}
}

func TestEveryReferenceIsToAnEmbeddedFile(t *testing.T) {
	reference := regexp.MustCompile(`(?:from |src=|<link [^>]*href=|": )"([^"]*\.(?:m?js|css|svg)|https?:[^"]*)"`)
	checked := 0
	err := fs.WalkDir(assets, "assets", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(name, "assets/lib/") {
			return err
		}
		content, err := assets.ReadFile(name)
		for _, match := range reference.FindAllStringSubmatch(string(content), -1) {
			base := path.Dir(name)
			if !strings.HasPrefix(match[1], ".") {
				base = "assets" // markup is relative to the page
			}
			if _, err := assets.ReadFile(path.Join(base, match[1])); err != nil {
				t.Errorf("%s refers to %s, which is not embedded", name, match[1])
			}
			checked++
		}
		return err
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d references: %v", checked, err)
	}
}
