//go:build race

package store

// Badger's collector reads its newest version while a commit may be raising it. An older value only makes it keep
// more tombstones, so commits normally go on. The race detector would report it, so there they wait.
const collectBetweenCommits = true
