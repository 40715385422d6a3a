package stomp

import (
	"strings"
	"sync/atomic"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/stomp/frame"
)

// login is a CONNECT on its way through the authenticator, which writes
// identity and err off the connection's lock, and then sets finished.
type login struct {
	version  frame.Version
	clientID string
	finished atomic.Bool
	identity engine.Identity
	err      error
}

const supportedVersions = "1.0,1.1,1.2"

var errNoSharedVersion = invalid("no STOMP version in accept-version is spoken here: offer one of %s", supportedVersions)

// connect ignores the host header: clients leave it out or fill in a DNS name.
func (m *machine) connect() error {
	version, ok := negotiate(m.headers.namedText("accept-version"))
	if !ok {
		return errNoSharedVersion
	}
	if err := m.beats.negotiate(m.headers.namedText("heart-beat")); err != nil {
		return err
	}
	l := &login{version: version, clientID: m.headers.namedText("client-id")}
	m.login, m.state = l, loggingIn
	if m.Auth == nil {
		m.finishLogin()
		return nil
	}
	auth, credentials := m.Auth, m.credentials(version)
	m.peer.Go(func() {
		l.identity, l.err = auth.Login(credentials)
		l.finished.Store(true)
	})
	return nil
}

func negotiate(accepted string) (best frame.Version, ok bool) {
	for offer := range strings.SplitSeq(accepted, ",") {
		for v := best; v <= frame.V12; v++ {
			if strings.TrimSpace(offer) == v.String() {
				best, ok = v, true
			}
		}
	}
	return best, ok || accepted == ""
}

func (m *machine) protocolName() string {
	if m.peer.WebSocket {
		return "stomp+ws"
	}
	return "stomp"
}

func (m *machine) credentials(version frame.Version) engine.Credentials {
	passcode := (&frame.Frame{Headers: m.headers.list}).Get("passcode")
	if version == frame.V10 {
		passcode = frame.Trim(passcode)
	}
	c := engine.Credentials{
		Protocol: m.protocolName(), Remote: m.peer.Remote, TLS: m.peer.TLS,
		User: m.headers.namedText("login"), Password: string(passcode), Token: m.peer.Bearer,
	}
	scheme, token, _ := strings.Cut(m.headers.namedText("Authorization", "authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		c.Token = strings.TrimSpace(token)
	}
	return c
}

func (m *machine) finishLogin() {
	l := m.login
	m.login = nil
	if l.err != nil && engine.CodeOf(l.err) == engine.Internal {
		l.err = engine.Errorf(engine.Unauthorized, "%v", l.err)
	}
	if l.err == nil {
		l.err = m.connectEngine(l)
	}
	if l.err != nil {
		m.beginClosing(l.err, nil, false)
		return
	}
	m.state, m.decoder.Version = open, l.version
	m.beats.start(m.now)
	m.decoder.BodyBufferBytes = engine.SpoolThreshold

	f := frame.AppendCommand(nil, frame.Connected)
	f = frame.AppendHeader(f, frame.V10, "version", l.version.String())
	f = frame.AppendHeader(f, frame.V10, "heart-beat", m.beats.String())
	f = frame.AppendHeader(f, frame.V10, "session", m.conn.Info().ID)
	if !m.OmitServer {
		f = frame.AppendHeader(f, frame.V10, "server", m.Server)
	}
	m.connected = frame.AppendBody(f, "")
}

func (m *machine) connectEngine(l *login) error {
	broker, err := m.Engine()
	if err != nil {
		return engine.Errorf(engine.Unavailable, "%v", err)
	}
	m.maxMessageBytes = broker.Limits().MessageBytes
	m.conn, err = broker.Connect(engine.ConnOptions{
		Protocol: m.protocolName(), Remote: m.peer.Remote, Identity: l.identity,
		ClientID: l.clientID, UniqueClientID: l.clientID != "", StringHeaders: true, Wake: m.peer.Wake,
	})
	return err
}
