package config

import (
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // Windows and bare containers have no zone files.
	"unicode"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/password"
	"github.com/postroad-mq/postroad/internal/plan"
)

var (
	placeholder = regexp.MustCompile(`\{[^{}:, ]*\}`)
	hostName    = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]{0,252})$`)
	clockTime   = regexp.MustCompile(`^(\d{1,2}):([0-5]\d)(?::([0-5]\d))?$`)
)

// textual is the schema of a value read as text. Examples give editors their
// completions without refusing other spellings.
func textual(examples ...string) schema {
	return schema{Type: []string{"string", "number"}, Examples: examples}
}

// checked is text that check accepts as it stands.
func checked(check func(string) error, examples ...string) shape[string] {
	return scalar(textual(examples...), func(text string) (string, error) { return text, check(text) })
}

func nameOf(kind string) func(string) error {
	return func(name string) error { return names.Check(kind, name) }
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func isOff(text string) bool {
	on, err := parseBool(text)
	return text == "" || err == nil && !on
}

func integer[V ~int | int64](low, high V) shape[V] {
	s := schema{Type: []string{"integer"}, Minimum: new(int64(low)), Maximum: new(int64(high))}
	return scalar(s, func(text string) (V, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
		if err != nil || n < int64(low) || n > int64(high) {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d, in plain digits", text, low, high)
		}
		return V(n), nil
	})
}

func sizeIn[V int | int64](low, high V) shape[V] {
	return scalar(textual("64KiB", "10MB", "2GiB"), func(text string) (V, error) {
		n, err := names.ParseSize(text)
		if err == nil && (n < int64(low) || n > int64(high)) {
			err = fmt.Errorf("%q is not from %s to %s", text, names.FormatSize(int64(low)), names.FormatSize(int64(high)))
		}
		return V(n), err
	})
}

func parseChoice(text string, options []string) (string, error) {
	word := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(text)))
	if slices.Contains(options, word) {
		return word, nil
	}
	return "", fmt.Errorf("%q is not one of %s%s", text, strings.Join(options, ", "), names.Suggest(word, options))
}

func choice[V ~string](values ...V) shape[V] {
	options := make([]string, len(values))
	for i, v := range values {
		options[i] = string(v)
	}
	return scalar(textual(options...), func(text string) (V, error) {
		word, err := parseChoice(text, options)
		return V(word), err
	})
}

// toggle is a choice of two words, of which the second means true.
func toggle(off, on string) shape[bool] {
	return scalar(textual(off, on), func(text string) (bool, error) {
		word, err := parseChoice(text, []string{off, on})
		return word == on, err
	})
}

var (
	boolean  = scalar(schema{Type: []string{"boolean", "string"}}, parseBool)
	size     = scalar(textual("64KiB", "10MB", "2GiB"), names.ParseSize)
	rate     = scalar(textual("1000/s", "60/m"), names.ParseRate)
	duration = scalar(textual("30s", "5m", "2d"), names.ParseDuration)
	count    = integer[int64](0, 1_000_000_000_000)

	// period is a duration that a timer repeats or waits on, so 0 would spin.
	period = scalar(duration.schema, func(text string) (time.Duration, error) {
		d, err := names.ParseDuration(text)
		if err == nil && d < time.Millisecond {
			err = fmt.Errorf("%q is too short; use at least 1ms", text)
		}
		return d, err
	})

	bandwidth = scalar(textual("10Mbit", "2MB/s", "unlimited"), func(text string) (plan.Bandwidth, error) {
		if strings.EqualFold(text, "unlimited") {
			return plan.NoCap, nil
		}
		n, err := names.ParseBandwidth(text)
		return plan.Bandwidth(n), err
	})

	nodeName = checked(names.CheckNode)
	unitName = checked(nameOf("unit"))
	filePath = checked(func(text string) error { return checkPath(text, "{node}") })

	// listener is an address to listen on; off undoes one that a role gave.
	listener = scalar(schema{Type: []string{"string", "integer", "boolean"}}, func(text string) (string, error) {
		if isOff(text) {
			return "", nil
		}
		return parseHostPort(text)
	})

	dialAddress = scalar(textual(), func(text string) (string, error) {
		address, err := parseHostPort(text)
		if err == nil && !diallable(address) {
			err = fmt.Errorf("%q cannot be dialled; give the machine's own name or address, and its port", text)
		}
		return address, err
	})

	queueAddress = scalar(textual(), plan.ParseAddress)
	nodePatterns = neverBlank(listOf(checked(checkNodePattern, "*")))
	topicPattern = checked(func(text string) error { return names.CheckPattern(text, false) })

	queuePattern = checked(func(text string) error {
		queue, node, qualified := strings.Cut(text, "@")
		if err := names.CheckGlob("queue", queue); err != nil || !qualified {
			return err
		}
		return checkNodePattern(node)
	})
)

func checkNodePattern(text string) error {
	if role, ok := strings.CutPrefix(text, "role:"); ok {
		return names.Check("role", role)
	}
	return names.CheckGlob("node", text)
}

// parseHostPort reads host:port, or a bare port on loopback.
func parseHostPort(text string) (string, error) {
	text = strings.TrimSpace(text)
	host, port := "127.0.0.1", text
	if strings.Trim(text, "0123456789") != "" {
		var err error
		host, port, err = net.SplitHostPort(text)
		if err != nil || strings.Contains(text, "/") {
			return "", fmt.Errorf("%q is not an address; write HOST:PORT, like 127.0.0.1:7400 or \"[::1]:7400\"", text)
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return "", fmt.Errorf("the port of %q is not a number up to 65535", text)
	}
	if host == "*" {
		host = ""
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" {
		if !hostName.MatchString(host) || strings.Trim(host, "0123456789.") == "" {
			return "", fmt.Errorf("%q is neither an IP address nor a host name", host)
		}
		host = strings.ToLower(host)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func onEveryInterface(address string) bool {
	return hostOf(address) == "" || net.ParseIP(hostOf(address)).IsUnspecified()
}

func onLoopback(address string) bool {
	return hostOf(address) == "localhost" || net.ParseIP(hostOf(address)).IsLoopback()
}

func diallable(address string) bool { return !onEveryInterface(address) && portOf(address) != "0" }

func checkPath(text string, placeholders ...string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("the path is empty; write . for the folder of this file")
	case strings.ContainsFunc(text, unicode.IsControl):
		return fmt.Errorf("%q holds a control character; write a path with backslashes in 'single quotes'", text)
	case strings.HasPrefix(text, "~/") || strings.HasPrefix(text, "$") || strings.Contains(text, "${"):
		return fmt.Errorf("%q would be taken literally, as ~ and $ are not expanded; write the path in full", text)
	}
	for _, found := range placeholder.FindAllString(text, -1) {
		if !slices.Contains(placeholders, found) {
			return fmt.Errorf("%q is not one of %s%s", found, strings.Join(placeholders, ", "), names.Suggest(found, placeholders))
		}
	}
	return nil
}

func checkInboxPath(text string) error {
	if err := checkPath(text, append(slices.Clone(folder.Placeholders), "{node}")...); err != nil {
		return err
	}
	if !filepath.IsLocal(text) || path.Clean(text) == "." || strings.HasSuffix(text, "/") {
		return fmt.Errorf(`%q must name a file inside the inbox's dir, like "{origin}/{name}"`, text)
	}
	return nil
}

func checkFileGlob(text string) error {
	if _, err := path.Match(text, ""); err != nil {
		return fmt.Errorf("%q is not a file pattern; close its [ or remove its last backslash", text)
	}
	return nil
}

func checkSuffix(text string) error {
	if strings.ContainsAny(text, `/\`) {
		return fmt.Errorf("%q must be the end of a file name, like .ready", text)
	}
	return nil
}

func checkQueueName(name string) error {
	if strings.HasPrefix(name, "sys.") {
		return fmt.Errorf("queue %q: names that start with sys. are reserved; choose another", name)
	}
	return names.CheckQueue(name)
}

// checkPasswordHash never repeats the value, which may be a password.
func checkPasswordHash(text string) error {
	_, err := password.Parse(text)
	return err
}

// parseCompression lets any other name through: only the binary that runs a
// node knows which plug-ins it has.
func parseCompression(text string) (string, error) {
	builtIn := []string{"auto", "zstd", "s2", "none"}
	if isOff(text) {
		return "none", nil
	}
	if names.Nearest(text, builtIn) != "" {
		return parseChoice(text, builtIn)
	}
	return text, names.Check("plug-in", text)
}

func parseCipher(text string) (string, error) {
	if isOff(text) || text == "none" {
		return "", nil
	}
	return text, names.Check("plug-in", text)
}

func parseClock(text string) (time.Duration, error) {
	if m := clockTime.FindStringSubmatch(strings.TrimSpace(text)); m != nil {
		if d, _ := time.ParseDuration(m[1] + "h" + m[2] + "m0" + m[3] + "s"); d <= 24*time.Hour {
			return d % (24 * time.Hour), nil
		}
	}
	return 0, fmt.Errorf(`%q is not a time of day; write it like "08:00" or "18:30"`, text)
}

func parseZone(text string) (*time.Location, error) {
	switch strings.ToLower(text) {
	case "local":
		return time.Local, nil
	case "utc":
		return time.UTC, nil
	}
	if zone, err := time.LoadLocation(text); err == nil && text != "" {
		return zone, nil
	}
	return nil, fmt.Errorf("%q is not a time zone; write Local, UTC or a name like Asia/Shanghai", text)
}

// parseSerial reads hexadecimal as `cert ls` or OpenSSL prints it.
func parseSerial(text string) (string, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.NewReplacer(":", "", " ", "").Replace(text)), "0x")
	if len(digits) <= 40 {
		if serial, ok := new(big.Int).SetString(digits, 16); ok && serial.Sign() > 0 {
			return serial.Text(16), nil
		}
	}
	return "", fmt.Errorf("%q is not a certificate's serial number; copy it from `postroad cert ls`", text)
}
