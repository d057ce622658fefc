package inbox

import (
	"errors"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/windows"
)

// start starts cmd in a job, so that the end of its context, or of the node, also kills what it has started.
// Call release once it has ended.
func start(cmd *exec.Cmd) (release func(), err error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = limitJob(job, 0) // What the command has left running goes on, as on Linux.
		_ = windows.CloseHandle(job)
	}
	cmd.Cancel = func() error { return windows.TerminateJobObject(job, 1) }
	err = limitJob(job, windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		release()
		return nil, err
	}
	var joinErr error
	err = cmd.Process.WithHandle(func(process uintptr) { joinErr = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	if errors.Join(err, joinErr) != nil {
		_ = cmd.Process.Kill() // It has ended already, or nothing could stop it later. Wait tells which.
	}
	return release, nil
}

func limitJob(job windows.Handle, flags uint32) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return err
}
