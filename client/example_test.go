package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/client"
)

func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, address, client.Options{}) // such as "127.0.0.1:7401"
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	if _, err := c.Put(ctx, client.Message{Queue: "orders", Body: []byte("two crates")}); err != nil {
		log.Fatal(err)
	}

	r, err := c.OpenReceiver(ctx, "orders", client.ReceiveOptions{Limit: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	err = r.Handle(ctx, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("%s from %s\n", d.Body, d.Origin)
		return nil // acknowledges it
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: two crates from hq
}

func ExampleClient_PutAsync() {
	ctx := context.Background()
	c, err := client.Dial(ctx, address, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	var puts []*client.Pending
	for _, id := range []string{"a", "b", "c"} {
		p, err := c.PutAsync(ctx, client.Message{Queue: "small", ID: id}) // a queue for two messages
		if err != nil {
			log.Fatal(err)
		}
		puts = append(puts, p)
	}
	for _, p := range puts {
		switch id, err := p.Wait(ctx); {
		case err == nil:
			fmt.Println("stored", id)
		case errors.Is(err, client.ErrFull):
			fmt.Println("no room")
		default:
			log.Fatal(err)
		}
	}
	// Output:
	// stored a
	// stored b
	// no room
}

func ExampleGroup() {
	ctx := context.Background()
	c, err := client.Dial(ctx, address, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	var g client.Group
	defer g.Close()
	err = errors.Join(
		g.Add(client.Message{Body: []byte("claim 17")}),
		g.Add(client.Message{File: filepath.Join("testdata", "receipt.txt")}))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Put(ctx, client.Message{Queue: "results", Group: &g, Priority: new(9)}); err != nil {
		log.Fatal(err)
	}

	r, err := c.OpenReceiver(ctx, "results", client.ReceiveOptions{Limit: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	err = r.Handle(ctx, func(ctx context.Context, d *client.Delivery) error {
		for member, err := range d.Members(ctx) {
			if err != nil {
				return err
			}
			if member.File == nil {
				fmt.Printf("%s\n", member.Body)
				continue
			}
			content, err := member.Open(ctx)
			if err != nil {
				return err
			}
			fmt.Print(member.File.Name, ": ")
			_, err = io.Copy(os.Stdout, content)
			err = errors.Join(err, content.Close())
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// claim 17
	// receipt.txt: paid in full
}

func ExampleClient_Subscribe() {
	ctx := context.Background()
	c, err := client.Dial(ctx, address, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	if _, err := c.Put(ctx, client.Message{Topic: "prices.tea", Body: []byte("4.20")}); err != nil {
		log.Fatal(err)
	}
	s, err := c.Subscribe(ctx, []string{"prices.*"}, client.SubscribeOptions{From: client.FromRetained()})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	d, err := s.Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", d.Topic, d.Body)
	// Output: prices.tea: 4.20
}
