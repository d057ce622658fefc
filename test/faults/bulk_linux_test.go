package faults

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

const bulkPuts, bulkBodyBytes = 79, 256_000

// sendBulk puts the stream's next messages in one transaction. It uses STOMP, whose bodies all go into the one commit,
// where the Go client would send most of them through the spool.
func (r *run) sendBulk(s stream, first int) {
	puts := make([]put, bulkPuts)
	for i := range puts {
		puts[i] = r.expect(s, first+i)
		puts[i].ordered = false // one in doubt may be applied after the next, which has a connection of its own
		puts[i].transaction = puts[0].label
	}
	sites := r.shape.sitesOf(s.from)
	err := commitOverStomp(r.network.Address("stomp_"+sites[first%len(sites)]), s.to, puts)
	r.noteError("bulk", err)
	for _, p := range puts {
		p.outcome = outcomeOf(err)
		r.history.addPut(p)
	}
}

var errNotConnected = errors.New("not connected")

func commitOverStomp(address, queue string, puts []put) error {
	conn, err := net.DialTimeout("tcp", address, rig.Patience)
	if err != nil {
		return errNotConnected
	}
	defer conn.Close()
	out := bufio.NewWriter(conn)
	fmt.Fprint(out, "CONNECT\naccept-version:1.2\nhost:faults\n\n\x00BEGIN\ntransaction:t\n\n\x00")
	for _, p := range puts {
		fmt.Fprintf(out, "SEND\ntransaction:t\ndestination:/queue/%s\nname:%s\ncontent-length:%d\n\n%s\x00",
			queue, p.label, bulkBodyBytes, content(p.label, 0))
	}
	fmt.Fprint(out, "COMMIT\ntransaction:t\nreceipt:stored\n\n\x00")
	if errors.Join(conn.SetDeadline(time.Now().Add(rig.Patience)), out.Flush()) != nil {
		return client.ErrUnknown
	}
	for answers := bufio.NewScanner(conn); answers.Scan(); {
		if answers.Text() == "receipt-id:stored" {
			return nil
		} else if strings.HasSuffix(answers.Text(), "ERROR") {
			break
		}
	}
	return client.ErrUnknown
}
