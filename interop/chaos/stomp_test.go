//go:build interop

package chaos

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// answerWait is how long a client waits for a node before it tries another.
const answerWait = 10 * time.Second

// stompClient is as little STOMP as the workload needs: text bodies and plain
// headers. Unlike a library it never retries, so the history knows every attempt.
type stompClient struct {
	conn     net.Conn
	in       *bufio.Reader
	messages []frame // that came while a receipt was awaited
	unwatch  func() bool
}

type frame struct {
	command, body string
	headers       map[string]string
}

// refusal is an ERROR frame.
type refusal struct{ code, message string }

func (r refusal) Error() string { return r.code + ": " + r.message }

func dialSTOMP(ctx context.Context, n *node) (*stompClient, error) {
	conn, err := (&net.Dialer{Timeout: answerWait}).DialContext(ctx, "tcp", n.client)
	if err != nil {
		return nil, err
	}
	c := &stompClient{conn: conn, in: bufio.NewReader(conn), unwatch: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	if err = c.write(encode("CONNECT", "", "accept-version:1.2")); err == nil {
		_, err = c.read(answerWait)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *stompClient) close() { _, _ = c.unwatch(), c.conn.Close() }

func encode(command, body string, headers ...string) string {
	return command + "\n" + strings.Join(headers, "\n") + "\n\n" + body + "\x00"
}

func (c *stompClient) write(frames string) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(patience))
	_, err := io.WriteString(c.conn, frames)
	return err
}

func (c *stompClient) read(wait time.Duration) (frame, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(wait))
	text, err := c.in.ReadString(0)
	if err != nil {
		return frame{}, err
	}
	head, body, _ := strings.Cut(strings.TrimLeft(text[:len(text)-1], "\n"), "\n\n")
	lines := strings.Split(head, "\n")
	f := frame{command: lines[0], body: body, headers: map[string]string{}}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		f.headers[name] = value
	}
	if f.command == "ERROR" {
		return f, refusal{f.headers["error-code"], f.headers["message"]}
	}
	return f, nil
}

// call sends a frame and waits for its receipt.
func (c *stompClient) call(command, body string, headers ...string) error {
	if err := c.write(encode(command, body, append(headers, "receipt:r")...)); err != nil {
		return err
	}
	for {
		f, err := c.read(answerWait)
		if err != nil || f.command == "RECEIPT" {
			return err
		}
		c.messages = append(c.messages, f)
	}
}

func (c *stompClient) subscribe(destination string, prefetch int) error {
	return c.call("SUBSCRIBE", "", "id:s", "destination:"+destination, "ack:client-individual", fmt.Sprint("prefetch-count:", prefetch))
}

func (c *stompClient) receive(wait time.Duration) (frame, error) {
	if len(c.messages) == 0 {
		return c.read(wait)
	}
	f := c.messages[0]
	c.messages = c.messages[1:]
	return f, nil
}
