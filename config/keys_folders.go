package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

var inboxShape = pointerTo(func() *plan.Inbox { return &plan.Inbox{Path: "{name}"} }, either(
	shortFor(filePath, func(i *plan.Inbox) *string { return &i.Dir }),
	object("an inbox",
		key("dir", "The folder.",
			filePath, func(i *plan.Inbox) *string { return &i.Dir }),
		key("path", "A file's place in the folder, from {name}, {origin}, {date}, {put_date} and {id}.",
			checked(checkInboxPath, "{name}", "{origin}/{date}/{name}"), func(i *plan.Inbox) *string { return &i.Path }),
		key("on_conflict", "Whether a file whose name is taken gets a number, or replaces the older one.",
			toggle("number", "replace"), func(i *plan.Inbox) *bool { return &i.Replace }),
		key("file_mode", "The permissions of landed files, in octal. Folders follow it.",
			scalar(textual("0660"), parseFileMode), func(i *plan.Inbox) *fs.FileMode { return &i.FileMode }),
		key("exec", "A program and its arguments, run without a shell for each landed file.",
			listOf(checked(checkArgument)), func(i *plan.Inbox) *[]string { return &i.Exec }),
		key("exec_timeout", "How long one run of exec may take.",
			period, func(i *plan.Inbox) *time.Duration { return &i.ExecTimeout }),
		key("shared", "Every replica of the node mounts this folder.",
			boolean, func(i *plan.Inbox) *bool { return &i.Shared }),
	)))

// outboxKeys returns the keys that the outboxes of queues and of topics share.
func outboxKeys[T any](outbox func(*T) *plan.Outbox) []field[T] {
	return []field[T]{
		key("dir", "The folder.",
			filePath, func(o *T) *string { return &outbox(o).Dir }),
		key("settle", "How long a file must stay unchanged before it is sent.",
			duration, func(o *T) *time.Duration { return &outbox(o).Settle }),
		key("ignore", "Patterns of file names that are never sent.",
			listOf(checked(checkFileGlob)), func(o *T) *[]string { return &outbox(o).Ignore }),
		key("ready_suffix", "Send a file only once a twin with this suffix exists.",
			checked(checkSuffix, ".ready"), func(o *T) *string { return &outbox(o).ReadySuffix }),
		key("priority", "The priority of its files.",
			integer(0, 9), func(o *T) *int { return &outbox(o).Priority }),
		key("archive", "A folder that sent files are moved to, instead of being deleted.",
			filePath, func(o *T) *string { return &outbox(o).Archive }),
		key("receipt", "A queue that is told what becomes of each file.",
			checked(checkReceiptAddress), func(o *T) *string { return &outbox(o).Receipt }),
		key("shared", "Every replica of the node mounts this folder.",
			boolean, func(o *T) *bool { return &outbox(o).Shared }),
	}
}

var outboxShape = pointerTo(func() *plan.Outbox { return plan.NewOutbox("") }, either(
	shortFor(filePath, func(o *plan.Outbox) *string { return &o.Dir }),
	object("an outbox", outboxKeys(itself[plan.Outbox])...)))

var topicOutboxShape = pointerTo(func() *plan.TopicOutbox { return &plan.TopicOutbox{Outbox: *plan.NewOutbox("")} },
	object("a topic's outbox", slices.Concat([]field[plan.TopicOutbox]{
		required(key("node", "The node that has the folder.",
			checked(nameOf("node")), func(o *plan.TopicOutbox) *string { return &o.Node })),
		required(key("topic", "The topic that its files are published on.",
			topicPattern, func(o *plan.TopicOutbox) *string { return &o.Topic })),
	}, outboxKeys(func(o *plan.TopicOutbox) *plan.Outbox { return &o.Outbox }))...))

func parseFileMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "0o"), 8, 32)
	switch {
	case err != nil || mode > 0o777:
		return 0, fmt.Errorf(`%q is not three octal digits; write it like "0660"`, text)
	case mode&0o400 == 0:
		return 0, fmt.Errorf(`%q would not let the node read its own files; write it like "0660"`, text)
	}
	return fs.FileMode(mode), nil
}

func checkArgument(text string) error {
	if strings.ContainsRune(text, 0) {
		return errors.New("an argument cannot hold a NUL character; remove it")
	}
	return nil
}

func checkReceiptAddress(text string) error {
	_, err := plan.ParseAddress(text)
	return err
}
