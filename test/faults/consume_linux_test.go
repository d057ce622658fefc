package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

const retryPause = 100 * time.Millisecond

// parseLabel reads a message's name, or the name of a landed file. A second landing of NAME is NAME.1.
func parseLabel(name string) label {
	name, _, _ = strings.Cut(name, ".")
	stream, number, _ := strings.Cut(name, "_")
	n, _ := strconv.Atoi(number) // no put has the number 0
	return label{stream, n}
}

// consume runs the one consumer of a queue or consumer group until the run ends.
func (r *run) consume(queue string, handle func(*client.Client, *client.Delivery)) {
	name, node, _ := strings.Cut(queue, "@")
	c := r.dial(node)
	open := func() (*client.Receiver, error) {
		if !slices.Contains(r.workload.groups, queue) {
			return c.OpenReceiver(r.ctx, name, client.ReceiveOptions{})
		}
		s, err := c.Subscribe(r.ctx, []string{"ticks.*"}, client.SubscribeOptions{Consumer: name + "-" + node, Retries: new(10_000)})
		if err != nil {
			return nil, err
		}
		return s.Receiver, s.WaitKnown(r.ctx)
	}
	var receiver *client.Receiver
	var err error
	rig.Until(r.t, func() error { // replicas may be electing a leader
		if receiver != nil {
			receiver.Close()
		}
		receiver, err = open()
		return err
	})
	r.consumers.Go(func() {
		for r.ctx.Err() == nil {
			var d *client.Delivery
			d, err = receiver.Receive(r.ctx)
			if err == nil {
				handle(c, d)
			}
			for err != nil && pause(r.ctx, retryPause) {
				r.noteError("receive", err)
				if receiver != nil {
					receiver.Close()
				}
				receiver, err = open()
			}
		}
	})
}

// record consumes a queue into the history.
func (r *run) record(place, queue string) {
	r.consume(queue, func(_ *client.Client, d *client.Delivery) {
		r.handling.RLock()
		defer r.handling.RUnlock()
		seen := delivery{label: parseLabel(d.Name), place: place, queue: queue, ack: refused, began: time.Now()}
		seen.fetched = len(d.Body) > message.MaxInline
		err := r.read(d, &seen)
		if errors.Is(err, client.ErrDamaged) {
			seen.damage = err.Error()
		}
		seen.whole = err == nil
		if seen.whole || seen.damage != "" {
			err = d.Ack(r.ctx)
			seen.ack = outcomeOf(err)
		} else {
			_ = d.Release(r.ctx) // its lease is most likely lost already
		}
		r.noteError("consume", err)
		seen.ended = time.Now()
		r.history.addDelivery(seen)
	})
}

// read compares a delivery's content with what was put.
func (r *run) read(d *client.Delivery, seen *delivery) error {
	compare := func(d *client.Delivery) error {
		body, err := r.body(d)
		if err == nil && !bytes.Equal(body, content(seen.label, seen.members)) {
			seen.damage = fmt.Sprintf("the %d bytes of %s are not those that were put", len(body), d.ID)
		}
		return err
	}
	if !d.IsGroup() {
		return compare(d)
	}
	for member, err := range d.Members(r.ctx) {
		if err == nil {
			seen.members++
			err = compare(member)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) body(d *client.Delivery) ([]byte, error) {
	body, err := d.Open(r.ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// keepBooks takes a message and puts it to each of the books in one transaction. However often that fails, each must
// get it once.
func (r *run) keepBooks(c *client.Client, d *client.Delivery) {
	body, err := r.body(d)
	if err == nil {
		transaction := client.Transaction{Acks: []*client.Delivery{d}}
		for _, book := range books {
			transaction.Puts = append(transaction.Puts, client.Message{Queue: book, Name: d.Name, Body: body})
		}
		_, err = c.Commit(r.ctx, transaction)
	}
	if err != nil {
		r.noteError("transaction", err)
		_ = d.Nack(r.ctx, "the transaction failed") // its lease may be lost already
	}
}

// noteReceipt takes the report of an expiry into the history.
func (r *run) noteReceipt(_ *client.Client, d *client.Delivery) {
	r.handling.RLock()
	defer r.handling.RUnlock()
	var receipt struct{ Event string }
	if err := json.Unmarshal(d.Body, &receipt); err != nil {
		r.t.Errorf("the receipt %q: %v", d.Body, err)
	}
	if receipt.Event == "expired" {
		r.history.addExpiry(parseLabel(d.CorrelationID))
	}
	r.noteError("consume", d.Ack(r.ctx))
}

// moveParked is an operator who moves the parked messages on, again and again, until the run ends.
func (r *run) moveParked() {
	queue, node, _ := strings.Cut(parked, "@")
	for pause(r.ctx, 3*retryPause) {
		_, err := call(r, r.clients(node), rig.Patience, admin.MoveQueue, admin.Move{Selection: admin.Selection{Queue: queue}, To: movedTo})
		r.noteError("move", err)
	}
}

// emptyInboxes takes the files that have landed into the history, and returns the temporary ones that it saw.
// No disk may lose power afterwards, since the removals are not synced.
func (r *run) emptyInboxes() (parts []string) {
	for _, inbox := range r.workload.inboxes {
		_, node, _ := strings.Cut(inbox, "@")
		paths, err := filepath.Glob(r.network.Path("inbox", node, "in", "*"))
		rig.Must(r.t, err)
		for _, path := range paths {
			if strings.HasPrefix(filepath.Base(path), ".") {
				parts = append(parts, path)
				continue
			}
			seen := delivery{label: parseLabel(filepath.Base(path)), place: inbox, queue: inbox, whole: true, ack: confirmed}
			body, err := os.ReadFile(path)
			rig.Must(r.t, errors.Join(err, os.Remove(path)))
			if !bytes.Equal(body, content(seen.label, 0)) {
				seen.damage = fmt.Sprintf("the %d bytes of the file are not those that were put", len(body))
			}
			r.history.addDelivery(seen)
		}
	}
	return parts
}
