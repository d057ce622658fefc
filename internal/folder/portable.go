package folder

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/zeebo/blake3"
)

var (
	// deviceName matches the names that Windows keeps for devices, whatever extension follows.
	deviceName = regexp.MustCompile(`(?i)^(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|$)`)
	// shortName matches names like REPORT~1.CSV, by which Windows may know another file as well.
	shortName = regexp.MustCompile(`^[^.]{1,6}~[0-9](\.[^.]{1,3})?$`)
)

// localName returns a relative path as this system can hold it.
func localName(name string) string {
	if runtime.GOOS != "windows" {
		return name
	}
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = windowsName(level)
	}
	return strings.Join(levels, "/")
}

// FoldCase returns the same text for two names that this system takes for one.
func FoldCase(name string) string {
	if runtime.GOOS != "windows" {
		return name
	}
	return strings.ToUpper(name)
}

// tooLongForWindows counts as NTFS does, in UTF-16.
func tooLongForWindows(level string) bool { return len(utf16.Encode([]rune(level))) > maxNameBytes }

// windowsName changes one level of a path, if Windows would refuse it or take it for something else.
func windowsName(level string) string {
	if level == "." || level == ".." {
		return level // CheckName refuses these.
	}
	var escaped strings.Builder
	for rest := level; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		dropped := len(rest) == 1 && (r == '.' || r == ' ')
		if dropped || r < ' ' || strings.ContainsRune(`<>:"\|?*`, r) || r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&escaped, "%%%02X", rest[0])
		} else {
			escaped.WriteRune(r)
		}
		rest = rest[size:]
	}
	safe := escaped.String()
	if deviceName.MatchString(safe) {
		safe = "_" + safe
	} else if shortName.MatchString(safe) {
		safe = strings.ReplaceAll(safe, "~", "%7E")
	}
	if safe == level && !tooLongForWindows(level) || len(safe) <= maxNameBytes {
		return safe
	}
	extension := path.Ext(safe)
	if len(extension) > maxExtensionBytes {
		extension = ""
	}
	sum := blake3.Sum256([]byte(level))
	tail := fmt.Sprintf("-%x%s", sum[:4], extension)
	return strings.ToValidUTF8(safe[:maxNameBytes-len(tail)], "") + tail
}
