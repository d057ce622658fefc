package message

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

const headerVariable = "POSTROAD_HEADER_"

// Environment adds the variables by which a command learns of the message. Every one is set, if only to "", so that
// none is inherited from an outer command's message. It changes inherited.
func (v *View) Environment(inherited []string) []string {
	env := slices.DeleteFunc(inherited, func(variable string) bool { return strings.HasPrefix(variable, headerVariable) })
	set := func(name, value string) { env = append(env, name+"="+strings.ReplaceAll(value, "\x00", `\x00`)) }
	var file FileView
	var dead DeadView
	var group, index, count string
	if v.File != nil {
		file = *v.File
	}
	if v.Dead != nil {
		dead = *v.Dead
	}
	if v.Group != nil {
		group, index, count = v.Group.ID, strconv.Itoa(v.Group.Index), strconv.Itoa(v.Group.Count)
	}
	for _, f := range []struct{ Name, Value string }{
		{"ID", v.ID}, {"ORIGIN", v.Origin}, {"QUEUE", v.Queue}, {"TOPIC", v.Topic},
		{"PRIORITY", strconv.Itoa(v.Priority)}, {"PERSISTENT", strconv.FormatBool(v.Persistent)},
		{"PUT_AT", v.PutAt.Format(time.RFC3339Nano)}, {"SIZE", strconv.FormatInt(v.Size, 10)},
		{"ATTEMPTS", strconv.Itoa(v.Attempts)}, {"KEY", v.Key}, {"NAME", v.Name}, {"TYPE", v.Type},
		{"PRODUCER", v.Producer}, {"REPLY_TO", v.ReplyTo}, {"CORRELATION_ID", v.CorrelationID},
		{"FILE", file.Path}, {"FILE_NAME", file.Name}, {"GROUP", group}, {"GROUP_INDEX", index}, {"GROUP_COUNT", count},
		{"SENDER_ID", v.SenderID}, {"DEAD_REASON", dead.Reason}, {"DEAD_QUEUE", dead.Queue},
	} {
		set("POSTROAD_"+f.Name, f.Value)
	}
	for name, value := range v.Headers {
		set(headerVariable+strings.Map(variableRune, strings.ToUpper(name)), value)
	}
	return env
}

func variableRune(r rune) rune {
	if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
		return r
	}
	return '_'
}
