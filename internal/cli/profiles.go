package cli

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/wagglemq/waggle/internal/config"
)

// serveProfiles answers `go tool pprof`. It leaves net/http/pprof out, whose
// import registers global handlers and publishes the command line with its secrets.
func serveProfiles(address string, log io.Writer) (stop func(), err error) {
	if address == "" {
		runtime.MemProfileRate = 0 // Sampling stacks keeps half a megabyte more of the program in memory.
		return func() {}, nil
	}
	if host, _, _ := net.SplitHostPort(address); !config.IsLoopback(host) {
		return nil, fmt.Errorf("--pprof %s: profiles need no login, so use a loopback address such as 127.0.0.1:6060", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--pprof: %w", err)
	}
	runtime.SetMutexProfileFraction(100)
	runtime.SetBlockProfileRate(int(time.Millisecond))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	fmt.Fprintf(log, "profiles: go tool pprof http://%s/debug/pprof/profile (or heap, allocs, mutex, block, goroutine)\n", listener.Addr())
	return func() { _ = server.Close() }, nil
}

func serveProfile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if profile := pprof.Lookup(name); profile != nil {
		debug, _ := strconv.Atoi(r.FormValue("debug"))
		_ = profile.WriteTo(w, debug)
		return
	}
	if name != "profile" {
		http.NotFound(w, r)
		return
	}
	seconds, err := strconv.Atoi(r.FormValue("seconds"))
	if err != nil {
		seconds = 30
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
	case <-r.Context().Done():
	}
}
