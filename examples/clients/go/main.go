// This program puts a message and gets it back with the Go library.
//
//	go run ./examples/clients/go 127.0.0.1:7401 orders
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postroad-mq/postroad/client"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("give the node's client address and a queue")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, address, queue string) error {
	c, err := client.Dial(ctx, address, client.Options{Reconnect: client.Forever})
	if err != nil {
		return err
	}
	defer c.Close()

	// Put returns once the message is on disk.
	if _, err := c.Put(ctx, client.Message{Queue: queue, Body: []byte("héllo from Go")}); err != nil {
		return err
	}
	r, err := c.OpenReceiver(ctx, queue, client.ReceiveOptions{Limit: 1})
	if err != nil {
		return err
	}
	d, err := r.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", d.Body)
	return d.Ack(ctx)
}
