//go:build !unix

package waggle

func socketLimit() int { return 0 }
