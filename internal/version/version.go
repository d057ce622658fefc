// Package version names the running build.
package version

import (
	"runtime/debug"
	"strings"
)

const module = "github.com/postroad-mq/postroad"

// release is set by a release build, with -ldflags "-X MODULE/internal/version.release=1.2.3".
var release string

// String returns the release, or else the module version that Go recorded, or else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		// In a binary built with plug-ins, Postroad is a dependency and not the main module.
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Replace == nil && strings.HasPrefix(m.Version, "v") {
				return m.Version[1:]
			}
		}
	}
	return "devel"
}
