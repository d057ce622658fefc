package durable

import (
	"os"
	"time"
)

// maxHeldPause makes WhileHeld give up after about half a second in all.
const maxHeldPause = 256 * time.Millisecond

// WhileHeld repeats a step for as long as a virus scanner or an indexer usually keeps a new file open.
func WhileHeld(step func() error) error {
	err := step()
	for pause := time.Millisecond; IsHeld(err) && pause <= maxHeldPause; pause *= 2 {
		time.Sleep(pause)
		err = step()
	}
	return err
}

// Rename is os.Rename within WhileHeld. Sync the folder afterwards.
func Rename(from, to string) error { return WhileHeld(func() error { return os.Rename(from, to) }) }

// Remove is os.Remove within WhileHeld.
func Remove(path string) error { return WhileHeld(func() error { return os.Remove(path) }) }
