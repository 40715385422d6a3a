package waggle_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wagglemq/waggle/internal/testkit"
)

const modulePrefix = "github.com/wagglemq/waggle/"

// mayImport says which folders each folder may use, besides its own. The longest
// key that fits decides. The root package is "."; tests may import anything.
var mayImport = map[string][]string{
	".":        {"admin", "amqp", "bridge", "cluster", "engine", "internal", "protocol", "stomp", "store", "ws"},
	"cmd":      {"internal/cli"},
	"protocol": {"internal"},
	"store":    {"internal"},
	"engine":   {"protocol/message", "protocol/codec", "store.", "internal"},
	"amqp":     {"protocol", "engine"},
	"stomp":    {"protocol", "engine"},
	"ws":       {"protocol"},
	"cluster":  {"engine", "store", "protocol", "internal"},
	"admin":    {"engine", "cluster", "store", "protocol", "internal"},
	"bridge":   {"engine", "admin", "protocol", "internal"},

	"engine/enginetest":  {"engine", "store", "protocol"},
	"internal":           {"engine", "protocol/message", "protocol/codec"},
	"internal/telemetry": {"engine", "protocol/message", "protocol/codec", "cluster/status", "internal"},
	// These drive the broker from outside, so they may use any of it.
	"internal/cli":   {"*"},
	"internal/bench": {"*"},
	"interop":        {"*"},
	"examples":       {"."},
	"packaging":      {"*"},
}

// within reports whether a package lies in a folder. A final dot means the folder's own package only.
func within(pkg, folder string) bool {
	if exact, only := strings.CutSuffix(folder, "."); only && folder != "." {
		return pkg == exact
	}
	return pkg == folder || strings.HasPrefix(pkg, folder+"/")
}

func importAllowed(from, to string) bool {
	var rule string
	for folder := range mayImport {
		if within(from, folder) && len(folder) > len(rule) {
			rule = folder
		}
	}
	switch {
	case within(to, "interop"):
		return within(from, "interop")
	case within(to, "internal/cli") && !within(from, "internal/cli") && !within(from, "cmd") && !within(from, "packaging"):
		return false
	}
	return rule != "" && within(to, rule) || slices.ContainsFunc(mayImport[rule], func(folder string) bool { return folder == "*" || within(to, folder) })
}

func TestImportDirections(t *testing.T) {
	if importAllowed("engine", "store/pebbledb") || importAllowed("amqp", "stomp") || importAllowed(".", "interop/broker") || importAllowed("new", "engine") {
		t.Fatal("the rules let everything pass")
	}
	documented := map[string]bool{}
	testkit.OK(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && path != "." && (entry.Name()[0] == '.' || entry.Name() == "node_modules" || entry.Name() == "testdata") {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, from := testkit.Must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly|parser.ParseComments)), filepath.ToSlash(filepath.Dir(path))
		if from != "." && !strings.Contains(from, "/") && file.Name.Name != "main" {
			documented[from] = documented[from] || strings.Contains(strings.Join(strings.Fields(file.Doc.Text()), " "), "not a supported")
		}
		for _, spec := range file.Imports {
			imported := testkit.Must(strconv.Unquote(spec.Path.Value))
			if to, ours := strings.CutPrefix(imported+"/", modulePrefix); ours && !importAllowed(from, filepath.ToSlash(filepath.Clean(to))) {
				t.Errorf("%s may not import %s", path, imported)
			}
			if within(from, "engine") && from != "engine/enginetest" && (imported == "net" || strings.Contains(imported, "pebble")) {
				t.Errorf("%s imports %s, but the engine knows no sockets and no Pebble", path, imported)
			}
		}
		return nil
	}))
	for folder, says := range documented {
		if !says {
			t.Errorf("the package doc of %s must say that it is not a supported API", folder)
		}
	}
}
