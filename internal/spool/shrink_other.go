//go:build !linux

package spool

func shrink(string, <-chan struct{}) {}
