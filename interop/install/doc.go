// Package install checks that Waggle works when installed outside the checkout.
// It has only tests.
package install
