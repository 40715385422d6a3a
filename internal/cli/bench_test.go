package cli_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"testing"

	"github.com/wagglemq/waggle"
	"github.com/wagglemq/waggle/internal/cli"
	"github.com/wagglemq/waggle/internal/cli/global"
)

func TestBenchPrintsJSONAndFindsTheWebSocketOfAnHTTPURL(t *testing.T) {
	broker, err := waggle.Start(waggle.Options{InMemory: true, Flags: []string{"--http=127.0.0.1:0"}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	var out bytes.Buffer
	bench := func(args ...string) error {
		root := cli.NewRoot()
		root.SetOut(&out)
		root.SetArgs(append([]string{"bench", "--json", "--url", "http://" + broker.Listeners()[0].Address}, args...))
		return root.ExecuteContext(t.Context())
	}

	if err := bench("--count", "20", "--size", "2KiB", "--topic", "--consumers", "2"); err != nil {
		t.Fatal(err)
	}
	var report struct {
		Sent, Received, Lost int
		Latency              map[string]float64 `json:"end_to_end_latency"`
	}
	if err := json.Unmarshal(out.Bytes(), &report); err != nil || report.Sent != 20 || report.Received != 40 || report.Lost != 0 || report.Latency["p99_us"] <= 0 {
		t.Errorf("got %s, %v", &out, err)
	}
	if exit, ok := errors.AsType[*global.ExitError](bench("--size", "big")); !ok || exit.Code != 2 {
		t.Errorf("a bad size gives %v", exit)
	}
}
