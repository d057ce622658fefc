//go:build !race

package store

const collectBetweenCommits = false // see race.go
