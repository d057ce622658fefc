package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// Topic returns a topic whose levels a client may have parted with slashes. One at either end means nothing.
func Topic(name string) string { return strings.ReplaceAll(strings.Trim(name, "/"), "/", ".") }

// Pattern is Topic for a subscription. It also knows other brokers' wildcards.
func Pattern(name string) string {
	levels := strings.Split(Topic(name), ".")
	for i, level := range levels {
		switch level {
		case ">", "#":
			levels[i] = "**"
		case "+":
			levels[i] = "*"
		}
	}
	return strings.Join(levels, ".")
}

// ParseFrom reads where a new subscription begins.
func ParseFrom(text string) (message.From, error) {
	switch text {
	case "", "new":
		return message.FromNew, nil
	case "retained":
		return message.FromRetained, nil
	case "first":
		return message.FromFirst, nil
	}
	return 0, fault.New(fault.Invalid, "from is %.40q", text).WithRemedy("write new, retained or first")
}

// GroupName returns the consumer group of a client's subscription: CLIENT.NAME, or NAME if there is no client id. Where
// that is no valid name, the characters at fault become _, and a hash keeps it apart from others that look the same.
func GroupName(clientID, name string, strict bool) string {
	const keptBytes, hashBytes = 36, 6
	if clientID != "" {
		name = clientID + "." + name
	}
	if names.CheckConsumer(name, strict) == nil {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	readable := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || !strict && (r == '.' || r == '-') {
			return r
		}
		return '_'
	}, name)
	name = readable[:min(len(readable), keptBytes)] + "_" + hex.EncodeToString(hash[:hashBytes])
	if strict {
		return "CID_client_" + name
	}
	return name
}
