package waggle

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/wagglemq/waggle/internal/auth"
	"github.com/wagglemq/waggle/internal/config"
	"github.com/wagglemq/waggle/protocol"
)

func (b *Broker) startHTTP() error {
	settings := b.config.Current().HTTP
	if settings.Address == config.Off {
		return nil
	}
	var currentTLS atomic.Pointer[tls.Config]
	webSocket := b.server.NewAcceptor(protocol.AcceptorOptions{})
	err := b.follow(func(c *config.Config) (func(), error) {
		next, err := auth.ServerTLS(c.HTTP.TLS, b.log)
		return func() {
			currentTLS.Store(next)
			webSocket.Update(protocol.AcceptorOptions{WebSocket: b.webSocket(c.HTTP.Origins)})
		}, err
	})
	if err != nil {
		return err
	}
	listener, err := listen(settings.Address, "--http")
	if err != nil {
		return err
	}
	if settings.TLS != nil {
		listener = tls.NewListener(listener, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				return currentTLS.Load().GetConfigForClient(hello)
			},
		})
	}
	management, closeManagement := b.newManagement()
	management = b.guardOrigins(management)
	b.listeners = append(b.listeners, Listener{listener.Addr().String(), []string{"http"}, settings.TLS != nil})

	server := &http.Server{
		// No ServeMux here: it would redirect paths that hold odd queue names.
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/ws" {
				webSocket.ServeHTTP(w, r)
			} else {
				management.ServeHTTP(w, r)
			}
		}),
		ReadHeaderTimeout: b.config.Current().Limits.HandshakeTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ConnState:         b.server.TrackHTTP,
		ErrorLog:          slog.NewLogLogger(b.log.Handler(), slog.LevelWarn),
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			b.stop(err)
		}
	}()
	b.onClose(func() error {
		closeManagement()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		<-ended
		return nil
	})
	return nil
}
