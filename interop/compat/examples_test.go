//go:build interop

package compat

import (
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestExamples(t *testing.T) {
	at := deploy(t, "").producers
	// They share one queue, so each also shows that the one before left it empty.
	for _, example := range []struct {
		language string
		cmd      *exec.Cmd
	}{
		{"Go", exec.Command("go", "run", root+"/examples/go", amqpURL(at))},
		{"Java", exec.Command("java", "-XX:TieredStopAtLevel=1", "-cp", javaJars, root+"/examples/java/src/main/java/Orders.java", amqpURL(at))},
		{"Python", pythonCommand(root+"/examples/python/orders.py", at.stomp)},
	} {
		t.Run(example.language, func(t *testing.T) {
			var stdout, stderr strings.Builder
			example.cmd.Stdout, example.cmd.Stderr = &stdout, &stderr
			if err := example.cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer time.AfterFunc(2*time.Minute, func() { _ = example.cmd.Process.Kill() }).Stop()
			err := example.cmd.Wait()
			if want := "received: honey from " + example.language + "\n"; err != nil || stdout.String() != want {
				t.Errorf("printed %q (%v), want %q\n%s", stdout.String(), err, want, stderr.String())
			}
		})
	}
	t.Run("browser", func(t *testing.T) {
		const line = "honey from the browser"
		answer, err := chromium.perform(request{
			Op: "example", URL: pages.URL + "/examples/browser/?broker=" + url.QueryEscape(stompOverWS(at)),
			Parameters: map[string]string{"line": line}, TimeoutMillis: patience.Milliseconds(),
		})
		if err != nil || answer.Text != line {
			t.Errorf("the page shows %q (%v), want %q", answer.Text, err, line)
		}
	})
}
