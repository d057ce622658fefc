//go:build !linux && !windows

package service

import "errors"

const logPlace = "its log"

func thisSystem() (system, error) {
	return nil, errors.New("this works only on Linux and Windows; unpack the bundle, and have this system start `postroad run`")
}
