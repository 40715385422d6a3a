package waggle_test

import (
	"os"
	"strings"
	"testing"

	"github.com/wagglemq/waggle"
	"github.com/wagglemq/waggle/admin/client"
	"github.com/wagglemq/waggle/internal/testkit"
)

// Package admin checks its own routes. Those for bridges and JNDI join them only here.
func TestManualListsTheRoutesOfTheWholeBroker(t *testing.T) {
	b := start(t, "", waggle.Options{})
	manual := string(testkit.Must(os.ReadFile("docs/api.md")))
	paths := testkit.Must(client.Get[struct{ Paths map[string]any }](b.ctx, b.api("").Client, "/openapi.json")).Paths
	if paths["/bridges"] == nil || paths["/jndi.properties"] == nil {
		t.Error("openapi.json lacks the routes for bridges or JNDI")
	}
	for path := range paths {
		if !strings.Contains(manual, path+"`") {
			t.Errorf("docs/api.md does not list %s", path)
		}
	}
}
