package send

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/internal/message"
)

// HeaderFlags are the options that describe a message.
type HeaderFlags struct {
	base              client.Message
	priority, retries int
	headers           []string
}

// NewHeaderFlags adds the options that describe a message to cmd.
func NewHeaderFlags(cmd *cobra.Command) *HeaderFlags {
	h, flags := &HeaderFlags{}, cmd.Flags()
	flags.IntVar(&h.priority, "priority", message.DefaultPriority, "`N` from 0 (last) to 9 (first)")
	command.DurationFlag(cmd, &h.base.TTL, "ttl", "lifetime, counted from the put (default: no end)")
	command.DurationFlag(cmd, &h.base.Delay, "delay", "deliver no earlier than this long after the put")
	flags.IntVar(&h.retries, "retries", 0, "dead-letter it after `N` retries (default: the queue's limit)")
	flags.BoolVar(&h.base.Transient, "transient", false, "keep it in memory only")
	flags.StringVar(&h.base.ID, "id", "", "the producer's own `ID`; a repeat is confirmed and not stored again")
	flags.StringVar(&h.base.Name, "name", "", "the message's `NAME`")
	flags.StringVar(&h.base.Type, "type", "", "the message's `TYPE`")
	flags.StringVar(&h.base.Key, "key", "", "the `KEY` for ordering, clusters and find")
	flags.StringArrayVar(&h.headers, "header", nil, "a header of your own, as `K=V` (repeatable)")
	flags.StringVar(&h.base.Producer, "producer", "", "the producer `GROUP`")
	flags.StringVar(&h.base.CorrelationID, "correlation-id", "", "the `ID` that ties a reply to its request")
	flags.StringVar(&h.base.ReplyTo, "reply-to", "", "the `QUEUE` for replies")
	flags.StringVar(&h.base.Receipt, "receipt", "", "report arrival, consumption, expiry and dead-lettering to `QUEUE`")
	return h
}

// Message checks the options, and returns a message that lacks only its destination and content.
func (h *HeaderFlags) Message(cmd *cobra.Command) (client.Message, error) {
	m := h.base
	if h.priority < 0 || h.priority > message.MaxPriority {
		return m, exit.Usagef("--priority %d does not exist; use 0 to 9", h.priority)
	}
	m.Priority = &h.priority
	if cmd.Flags().Changed("retries") {
		m.Retries = &h.retries
	}
	if err := (&message.Header{TTL: m.TTL, Delay: m.Delay, Retries: h.retries}).Check(); err != nil {
		return m, exit.With(exit.Usage, err)
	}
	for _, header := range h.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok || name == "" {
			return m, exit.Usagef("--header %q needs a name and a value; write it as NAME=VALUE", header)
		}
		if _, twice := m.Headers[name]; twice {
			return m, exit.Usagef("--header %q is given twice; keep one", name)
		}
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[name] = value
	}
	return m, nil
}
