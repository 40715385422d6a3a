// Package migrate moves a real Artemis instance to Waggle by the documented steps.
// It has only tests.
package migrate
