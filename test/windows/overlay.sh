#!/usr/bin/env bash
# Writes DIR/overlay.json for `go build -overlay`. It bends Go's standard library round three gaps in Wine 8, and
# changes nothing of Postroad's. Releases are built without it.
set -euo pipefail
dir=$1 src=$(go env GOROOT)/src entries=()

# edit FILE SED-SCRIPT
edit() {
  local copy=$dir/${1//\//_}
  sed -E "$2" "$src/$1" >"$copy"
  if cmp -s "$src/$1" "$copy"; then
    echo "$1 has changed in this release of Go; update $0" >&2
    exit 1
  fi
  entries+=("\"$src/$1\": \"$copy\"")
}

# Wine lacks bcryptprimitives.dll. An older function makes random bytes too.
edit runtime/os_windows.go "s/'b', 'c', 'r', 'y', 'p', 't', 'p', [^.]*/'a', 'd', 'v', 'a', 'p', 'i', '3', '2', '/; s/\"ProcessPrng/\"SystemFunction036/"
edit internal/syscall/windows/zsyscall_windows.go 's/modbcryptprimitives.NewProc\("ProcessPrng"\)/modadvapi32.NewProc("SystemFunction036")/'
# It refuses two options that Go sets on every UDP socket.
edit net/fd_windows.go 's/case "udp", "udp4", "udp6":/case "none":/'
# It cannot remove a file in the way of Windows 10, and says so with another error than Windows 8 does.
edit internal/syscall/windows/at_windows.go 's/^var TestDeleteatFallback bool/& = true/'

(IFS=, && echo "{\"Replace\": {${entries[*]}}}") >"$dir/overlay.json"
