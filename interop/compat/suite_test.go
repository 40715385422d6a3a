//go:build interop

package compat

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"
	"time"
)

// A row of the page's table of differences holds a test's name, then what
// Waggle and Artemis do. "Sometimes" says that Artemis passes on some runs.
var differenceRow = regexp.MustCompile("(?m)^\\| `(\\w+Test\\.\\w+)` \\|[^|]*\\| (Sometimes)?")

// TestJMS runs the JUnit tests in interop/clients/java/src/waggle/jms. On
// Artemis, exactly those that the documentation lists as differences must fail.
func TestJMS(t *testing.T) {
	d := deploy(t, readFile(t, "testdata/waggle.yaml"))
	differences := map[string]bool{} // true for one that shows on every run
	if d.artemis {
		for _, row := range differenceRow.FindAllStringSubmatch(readFile(t, compatibilityPage), -1) {
			differences[row[1]] = row[2] == ""
		}
	}
	for _, result := range runSuite(t, d, "waggle.jms") {
		if always, listed := differences[result.Name]; !listed {
			report(t, d, result)
		} else if always && result.Status != "FAILED" {
			t.Errorf("%s is listed as a difference, but Artemis does not fail it", result.Name)
		} else if testing.Verbose() {
			t.Logf("%s is a documented difference: %s %s", result.Name, result.Status, result.Detail)
		}
		delete(differences, result.Name)
	}
	if len(differences) > 0 && os.Getenv("ONLY") == "" {
		t.Errorf("listed as differences, but not in the suite: %v", differences)
	}
}

func TestSpring(t *testing.T) {
	d := deploy(t, "")
	for _, result := range runSuite(t, d, "waggle.spring") {
		report(t, d, result)
	}
}

func runSuite(t *testing.T, d *deployment, javaPackage string) []suiteResult {
	parameters := map[string]string{
		"broker.url":         amqpURL(d.producers),
		"broker.consumerUrl": amqpURL(d.consumers),
		"broker.stompUrl":    stompURL(d.producers),
	}
	if d.api != "" {
		parameters["broker.apiUrl"] = d.api
	}
	// Restarts run on the test's goroutine, where they may fail it.
	restarts := make(chan chan struct{})
	if d.crash != nil {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			done := make(chan struct{})
			select {
			case restarts <- done:
				<-done
			case <-t.Context().Done():
			}
		}))
		t.Cleanup(server.Close)
		parameters["broker.restartUrl"] = server.URL
	}

	var answer reply
	finished := make(chan error, 1)
	go func() {
		var err error
		answer, err = jvm.perform(request{
			Op: "suite", Suite: javaPackage, Only: os.Getenv("ONLY"), Parameters: parameters,
			TimeoutMillis: (10 * time.Minute).Milliseconds(),
		})
		finished <- err
	}()
	for {
		select {
		case done := <-restarts:
			func() {
				defer close(done)
				d.crash()
			}()
		case err := <-finished:
			if err != nil || len(answer.Results) == 0 {
				t.Fatalf("no test of %s ran: %v", javaPackage, err)
			}
			return answer.Results
		}
	}
}

func report(t *testing.T, d *deployment, result suiteResult) {
	t.Run(result.Name, func(t *testing.T) {
		switch {
		case result.Status == "SUCCESSFUL":
		case result.Status == "ABORTED" && (d.api == "" || d.crash == nil):
			t.Skip(result.Detail)
		default:
			t.Errorf("[%s] %s", result.Clause, result.Detail)
		}
	})
}
