package rig

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// FailReads makes every read of a file on the disk fail for other processes, until mend is called. Writes go on, so a
// node that drew a conclusion from a failed read could store it. Pages that are already mapped are not affected.
func (d *Disk) FailReads() (mend func()) {
	d.t.Helper()
	root := d.openRoot()
	defer root.Close()
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		d.t.Skipf("needs: fanotify's permission events (%v)", err)
	}
	requests, ended := os.NewFile(uintptr(fd), "fanotify"), make(chan struct{})
	Must(d.t, unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT, unix.FAN_ACCESS_PERM, int(root.Fd()), ""))
	go func() {
		defer close(ended)
		if err := denyReads(requests); !errors.Is(err, os.ErrClosed) {
			d.t.Errorf("failing the reads of %s: %v", d.Dir, err)
		}
	}()
	mend = func() {
		requests.Close()
		<-ended
	}
	d.t.Cleanup(mend)
	return mend
}

// denyReads answers the kernel's requests for permission to read, until the file is closed.
func denyReads(requests *os.File) error {
	var request unix.FanotifyEventMetadata
	buffer := make([]byte, binary.Size(request)) // one at a time, so that none is left holding a file open
	for {
		if _, err := requests.Read(buffer); err != nil {
			return err
		}
		if err := binary.Read(bytes.NewReader(buffer), binary.NativeEndian, &request); err != nil {
			return err
		}
		answer := unix.FanotifyResponse{Fd: request.Fd, Response: unix.FAN_DENY}
		if int(request.Pid) == os.Getpid() {
			answer.Response = unix.FAN_ALLOW
		}
		err := binary.Write(requests, binary.NativeEndian, answer)
		unix.Close(int(request.Fd))
		if err != nil && !errors.Is(err, unix.ENOENT) { // ENOENT: the reader was killed meanwhile
			return err
		}
	}
}
