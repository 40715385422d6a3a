// Package auth decides who a client is and what it may do, the same way on
// every protocol and on HTTP. Its errors are engine errors, safe to show.
package auth

// This file declares the package's calls ahead of their implementation.

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/internal/config"
)

// Options configure a [Service].
type Options struct {
	Config *config.Live
	Log    *slog.Logger
}

// Service is a broker's engine.Authenticator.
type Service struct{}

func New(Options) (*Service, error) { panic("pending") }

// Attach loads the users that the engine's records hold and follows them. Call it for each new engine.
func (s *Service) Attach(e *engine.Engine) error { panic("pending") }
func (s *Service) Close() error                  { panic("pending") }

// Open reports whether any login is accepted, because there are no users.
func (s *Service) Open() bool { panic("pending") }

// Request identifies an HTTP request by Basic, Bearer or its client certificate.
// It is cheap for a password that was right before. It refuses with engine.Unauthorized,
// or engine.LimitExceeded after too many failures. The root package checks
// Host and Origin before any handler runs.
func (s *Service) Request(r *http.Request) (*Identity, error) { panic("pending") }

// Login checks credentials. The identity is always an [*Identity], and may be kept: its Check tells when it lapses.
func (s *Service) Login(engine.Credentials) (engine.Identity, error) { panic("pending") }

// Identity is a logged-in client. It is an engine.Identity.
type Identity struct{}

func (i *Identity) User() string                                   { panic("pending") }
func (i *Identity) Roles() []string                                { panic("pending") }
func (i *Identity) Allowed(engine.Permission, engine.Address) bool { panic("pending") }
func (i *Identity) Check() error                                   { panic("pending") }

// Administrator reports whether it may manage the broker itself: manage on "#".
func (i *Identity) Administrator() bool { panic("pending") }

// Require is Allowed, with an audit record and an engine.Unauthorized error on refusal.
func (i *Identity) Require(engine.Permission, engine.Address) error { panic("pending") }

// RequireAdministrator is the same for Administrator; action completes "may not ...".
func (i *Identity) RequireAdministrator(action string) error { panic("pending") }

// Audit records a management action, such as ("queue.purge", "orders", nil).
func (i *Identity) Audit(action, target string, outcome error) { panic("pending") }

// UserInfo describes a user, without secrets.
type UserInfo struct {
	Name        string   `json:"name"`
	Roles       []string `json:"roles"`
	Password    bool     `json:"has_password"`
	Certificate string   `json:"certificate,omitempty"`
	Source      string   `json:"source"` // "file" or "api"
}

// UserChange makes or changes a user. A nil field stays as it is.
type UserChange struct {
	Password    *string   `json:"password,omitempty"`
	Certificate *string   `json:"certificate,omitempty"`
	Roles       *[]string `json:"roles,omitempty"`
}

func (s *Service) Users() []UserInfo { panic("pending") }
func (s *Service) PutUser(ctx context.Context, name string, change UserChange) (created bool, err error) {
	panic("pending")
}
func (s *Service) DeleteUser(ctx context.Context, name string) error { panic("pending") }
