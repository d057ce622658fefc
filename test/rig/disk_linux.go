package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	// DiskBytes is the usual size of a Disk. Its image is sparse.
	DiskBytes = 1 << 30

	// From the kernel's include/uapi/linux/ext4.h.
	ext4IocShutdown          = 0x8004587D
	ext4GoingFlagsNoLogFlush = 2
	// From include/uapi/linux/fs.h.
	fiFreeze, fiThaw = 0xC0045877, 0xC0045878

	ownMountsVariable = "POSTROAD_TEST_OWN_MOUNTS"
)

// OwnMounts runs the test binary again in a mount namespace of its own and exits with it, or returns if that is not
// permitted. Call it first in TestMain. No other process can then hold on to a Disk, and none outlives the tests,
// however they end.
func OwnMounts() {
	self, err := os.Executable()
	if err != nil || os.Getenv(ownMountsVariable) != "" {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), ownMountsVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Setpgid: true}
	if cmd.Start() != nil {
		return
	}
	_ = cmd.Wait()                                      // the exit code is passed on
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // nodes that a panic or a timeout left in its group
	os.Exit(cmd.ProcessState.ExitCode())
}

// A Disk is an ext4 image that the test has made and mounted through a loop device. It can lose power and be filled.
type Disk struct {
	Dir string

	t    testing.TB
	loop *os.File // the device detaches itself once this is closed and it is unmounted
}

// NewDisk mounts an empty disk at dir until the test ends, or skips the test if that is not permitted.
func NewDisk(t testing.TB, dir string) *Disk {
	t.Helper()
	return NewDiskOf(t, dir, DiskBytes)
}

// NewDiskOf is NewDisk with another size.
func NewDiskOf(t testing.TB, dir string, bytes int64) *Disk {
	t.Helper()
	if os.Getenv(ownMountsVariable) == "" {
		t.Skip("needs: the right to mount, which root has")
	}
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		t.Skip("needs: mkfs.ext4, from e2fsprogs")
	}
	image, err := os.Create(filepath.Join(t.TempDir(), "disk.img"))
	Must(t, err)
	defer image.Close()
	Must(t, image.Truncate(bytes))
	format := exec.Command(mkfs, "-q", "-b", "4096", "-m", "0", "-J", "size=16", "-E", "lazy_journal_init=1", image.Name())
	if out, err := format.CombinedOutput(); err != nil {
		t.Fatalf("mkfs.ext4: %v: %s", err, out)
	}
	Must(t, os.Remove(image.Name())) // it lives as long as the device
	d := &Disk{Dir: dir, t: t}
	d.loop, err = attach(image)
	if err != nil {
		t.Skipf("needs: a loop device (%v)", err)
	}
	t.Cleanup(func() { d.loop.Close() })
	Must(t, os.MkdirAll(dir, 0o700))
	if err := d.mount(); err != nil {
		t.Skipf("needs: the right to mount ext4 (%v)", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // a failed test may have left it unmounted
	return d
}

func attach(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &config)
		if err == nil {
			return loop, nil
		}
		loop.Close()
		if !errors.Is(err, unix.EBUSY) { // EBUSY: another test took it first
			return nil, err
		}
	}
}

// mount turns off what ext4 does of its own accord to save programs that forget to sync.
func (d *Disk) mount() error {
	return unix.Mount(d.loop.Name(), d.Dir, "ext4", unix.MS_NOATIME, "noauto_da_alloc,commit=600,noinit_itable")
}

// openRoot opens the disk's top folder, and makes sure that it lies on this disk's own loop device.
func (d *Disk) openRoot() *os.File {
	d.t.Helper()
	root, err := os.Open(d.Dir)
	Must(d.t, err)
	var folder, device unix.Stat_t
	Must(d.t, errors.Join(unix.Fstat(int(root.Fd()), &folder), unix.Fstat(int(d.loop.Fd()), &device)))
	if folder.Dev != device.Rdev {
		root.Close()
		d.t.Fatalf("%s is not on %s, so it is left alone", d.Dir, d.loop.Name())
	}
	return root
}

// LosePower kills the nodes that use the disk, discards all that was not synced, and mounts it again.
func (d *Disk) LosePower(nodes ...*Node) {
	d.t.Helper()
	root := d.openRoot()
	for _, n := range nodes {
		_ = n.cmd.Process.Kill() // it may have ended. There is no wait, so that a sync under way is cut off too.
	}
	err := unix.IoctlSetPointerInt(int(root.Fd()), ext4IocShutdown, ext4GoingFlagsNoLogFlush)
	Must(d.t, errors.Join(err, root.Close()))
	for _, n := range nodes {
		n.Kill()
	}
	Until(d.t, func() error { return unix.Unmount(d.Dir, 0) })
	Must(d.t, d.mount())
}

// Stall makes every write to the disk wait until mend is called. A process that waits cannot be killed either.
func (d *Disk) Stall() (mend func()) {
	d.t.Helper()
	root := d.openRoot()
	Must(d.t, unix.IoctlSetInt(int(root.Fd()), fiFreeze, 0))
	mend = sync.OnceFunc(func() {
		if err := errors.Join(unix.IoctlSetInt(int(root.Fd()), fiThaw, 0), root.Close()); err != nil {
			d.t.Errorf("ending the stall of %s: %v", d.Dir, err)
		}
	})
	d.t.Cleanup(mend)
	return mend
}

func (d *Disk) filler() string { return filepath.Join(d.Dir, "filler") }

// Fill takes all but so many bytes of the free space, as another program might.
func (d *Disk) Fill(leave int64) {
	d.t.Helper()
	root := d.openRoot()
	defer root.Close()
	var stat unix.Statfs_t
	Must(d.t, unix.Fstatfs(int(root.Fd()), &stat))
	f, err := os.Create(d.filler())
	Must(d.t, err)
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), 0, 0, max(int64(stat.Bavail)*4096-leave, 1)); !errors.Is(err, unix.ENOSPC) {
		Must(d.t, err)
	}
	Must(d.t, errors.Join(f.Sync(), root.Sync()))
}

// Free gives back what Fill took.
func (d *Disk) Free() {
	d.t.Helper()
	Must(d.t, errors.Join(os.Remove(d.filler()), durable.SyncDir(d.Dir)))
}
