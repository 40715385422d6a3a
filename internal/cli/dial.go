package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/gorilla/websocket"
	"golang.org/x/term"

	"github.com/wagglemq/waggle/internal/cli/global"
	"github.com/wagglemq/waggle/internal/human"
)

const (
	defaultAMQPURL = "amqp://127.0.0.1:5672"
	// answerTime bounds connecting, and saying goodbye.
	answerTime = 30 * time.Second

	urlHelp = `--url may be amqp://HOST:PORT or amqps:// for an acceptor, or http:// or https://
for the HTTP port, which is then used by WebSocket. The default is ` + defaultAMQPURL + `.`
)

// dialAMQP logs in and opens a session.
func dialAMQP(ctx context.Context, flags *global.Flags) (*amqp.Conn, *amqp.Session, error) {
	remote, err := flags.Resolve(defaultAMQPURL)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	options := &amqp.ConnOptions{TLSConfig: remote.TLS, HostName: remote.URL.Hostname(), SASLType: amqp.SASLTypeAnonymous()}
	switch {
	case remote.Token != "":
		options.SASLType = amqp.SASLTypePlain(remote.User, remote.Token)
	case remote.User != "":
		options.SASLType = amqp.SASLTypePlain(remote.User, remote.Password)
	case remote.Password != "":
		return nil, nil, errors.New("a password needs --user too")
	case len(remote.TLS.Certificates) > 0:
		options.SASLType = amqp.SASLTypeExternal("")
	}
	var conn *amqp.Conn
	switch remote.URL.Scheme {
	case "amqp", "amqps":
		remote.TLS.ServerName = remote.URL.Hostname()
		conn, err = amqp.Dial(ctx, remote.URL.String(), options)
	case "http", "https", "ws", "wss":
		var stream net.Conn
		if stream, err = dialWebSocket(ctx, remote); err == nil {
			conn, err = amqp.NewConn(ctx, stream, options)
		}
	default:
		return nil, nil, fmt.Errorf("--url has the scheme %q: use amqp, amqps, http or https", remote.URL.Scheme)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot connect to %s: %s", remote.URL, whyNotConnected(err))
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		_ = conn.Close()
		return nil, nil, plainError(err)
	}
	return conn, session, nil
}

func whyNotConnected(err error) string {
	switch operation, _ := errors.AsType[*net.OpError](err); {
	case operation != nil && operation.Op == "dial":
		return fmt.Sprintf("%v: start a broker with `waggle serve`, or name one with --url", operation.Err)
	case strings.Contains(err.Error(), "no supported auth mechanism"):
		return "the broker needs a login that it knows: give --user and WAGGLE_PASSWORD, --token, or --tls-cert"
	case strings.Contains(err.Error(), "auth failed"):
		return "the login was refused: check the user and password, the token or the certificate; the broker's log has the reason"
	case strings.Contains(err.Error(), "x509:"):
		return fmt.Sprintf("%v: name the authority to trust with --tls-ca", err)
	}
	return plainError(err).Error()
}

// plainError leaves, of an AMQP error, the broker's own words.
func plainError(err error) error {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal != nil {
		return fmt.Errorf("%s (%s)", human.Line(refusal.Description), human.Line(string(refusal.Condition)))
	}
	if _, lost := errors.AsType[*amqp.ConnError](err); lost {
		return fmt.Errorf("the connection was lost: %w", err)
	}
	return err
}

func dialWebSocket(ctx context.Context, remote *global.Remote) (net.Conn, error) {
	address := *remote.URL
	if scheme, isHTTP := strings.CutPrefix(address.Scheme, "http"); isHTTP {
		address.Scheme, address.Path = "ws"+scheme, address.Path+"/ws"
	}
	dialer := websocket.Dialer{Subprotocols: []string{"amqp"}, TLSClientConfig: remote.TLS, Proxy: http.ProxyFromEnvironment}
	socket, response, err := dialer.DialContext(ctx, address.String(), nil)
	if err != nil && response != nil {
		reason, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s: %s", response.Status, human.Line(strings.TrimSpace(string(reason))))
	} else if err != nil {
		return nil, err
	}
	return &webSocketStream{Conn: socket.NetConn(), socket: socket}, nil
}

// webSocketStream reads and writes a WebSocket's messages as one run of bytes.
type webSocketStream struct {
	net.Conn
	socket  *websocket.Conn
	message io.Reader
}

func (s *webSocketStream) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if s.message == nil {
			_, s.message, err = s.socket.NextReader()
		} else if n, err = s.message.Read(p); errors.Is(err, io.EOF) {
			s.message, err = nil, nil
		}
	}
	return n, err
}

func (s *webSocketStream) Write(p []byte) (int, error) {
	if err := s.socket.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

var errInterrupted = errors.New("interrupted")

// interruptible waits for work that cannot be cancelled, such as a read of
// standard input. After an interrupt the work is left to end with the process.
func interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, nothing T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nothing, errInterrupted
	}
}
