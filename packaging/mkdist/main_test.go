package main

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestPackageVersionsSortAroundTheirRelease(t *testing.T) {
	for version, want := range map[string]string{
		"1.2.0":                 "1.2.0",
		"1.2.0-rc.1":            "1.2.0~rc.1",
		"1.2.0-3-g1a2b3c4":      "1.2.0+3.g1a2b3c4",
		"1.2.0-rc.1-3-g1a2b3c4": "1.2.0~rc.1+3.g1a2b3c4",
	} {
		if got := packageVersion(version); got != want {
			t.Errorf("%s: got %s, want %s", version, got, want)
		}
	}
}

func TestHelpTextCannotBecomeMarkup(t *testing.T) {
	root := &cobra.Command{Use: "waggle", Short: "root"}
	child := &cobra.Command{Use: "send", Short: "send", Example: ".hidden 'a\\b' --x", Run: func(*cobra.Command, []string) {}}
	root.AddCommand(child)
	pages := manPages(root, "1.0.0", time.Unix(0, 0))
	if len(pages) != 2 || pages[0].name != "waggle-send" {
		t.Fatalf("got %v", pages)
	}
	if want := "\n" + `\&.hidden \(aqa\eb\(aq \-\-x` + "\n"; !strings.Contains(pages[0].text, want) {
		t.Errorf("no %q in:\n%s", want, pages[0].text)
	}
}
