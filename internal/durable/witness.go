package durable

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

const witnessName = "COMMITTED"

// A Witness is a small file beside a log, with the number of the log's last synced write. A log cannot tell damage
// from a write that a power loss tore, but a bad write at or below this number was once whole.
//
// The number may lag, so it need not be synced with each write. Calls must not overlap.
type Witness struct {
	file     *os.File
	number   uint64
	unsynced bool
}

// OpenWitness opens or creates the witness in dir. One that is new or damaged has the number 0.
func OpenWitness(dir string) (*Witness, error) {
	f, err := os.OpenFile(filepath.Join(dir, witnessName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	var stored [12]byte
	if _, err := f.ReadAt(stored[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, f.Close())
	}
	w := &Witness{file: f}
	if number := binary.LittleEndian.Uint64(stored[:]); stored == encodeWitness(number) {
		w.number = number
	}
	return w, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encodeWitness(number uint64) (stored [12]byte) {
	binary.LittleEndian.PutUint64(stored[:], number)
	sum := crc32.Update(crc32.Checksum([]byte(witnessName), castagnoli), castagnoli, stored[:8])
	binary.LittleEndian.PutUint32(stored[8:], sum)
	return stored
}

// Number returns the number that was last set.
func (w *Witness) Number() uint64 { return w.number }

// Set writes the number, without a sync.
func (w *Witness) Set(number uint64) error {
	stored := encodeWitness(number)
	_, err := w.file.WriteAt(stored[:], 0)
	w.number, w.unsynced = number, true
	return err
}

// Sync syncs the number if it has changed.
func (w *Witness) Sync() error {
	if !w.unsynced {
		return nil
	}
	w.unsynced = false
	return SyncData(w.file)
}

// Close syncs and closes the file.
func (w *Witness) Close() error { return errors.Join(w.Sync(), w.file.Close()) }
