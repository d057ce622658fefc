package client_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/client"
)

const (
	inline    = 256 << 10
	largeFile = 24 << 20
)

func readAll(ctx context.Context, d *client.Delivery) []byte {
	content := must(d.Open(ctx))
	defer content.Close()
	return must(io.ReadAll(content))
}

// wantOnly checks that orders holds one message, with this content.
func wantOnly(ctx context.Context, t *testing.T, c *client.Client, data []byte) {
	t.Helper()
	d := receiveOne(ctx, c, "orders")
	if got, more := readAll(ctx, d), drain(ctx, c, "orders"); !bytes.Equal(got, data) || len(more) > 0 {
		t.Errorf("got %d bytes that differ, or %d more messages", len(got), len(more))
	}
	check(d.Ack(ctx))
}

func TestBodiesAndFilesOfEverySize(t *testing.T) {
	ctx, c, _ := setup(t)
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
	for _, size := range []int{0, 1, inline, inline + 1, 2 * inline, 4 << 20} {
		data := randomBytes(size)
		path, sum := writeFile(t, "报告.bin", data), blake3.Sum256(data)
		check(c.Send(ctx, client.Message{Queue: "orders", File: path}))
		check(c.Send(ctx, client.Message{Queue: "orders", Body: data}))
		file, body := must(r.Receive(ctx)), must(r.Receive(ctx))
		if !bytes.Equal(readAll(ctx, file), data) || !bytes.Equal(body.Body, data) || body.File != nil {
			t.Errorf("%d bytes arrived changed", size)
		}
		if f := file.File; f.Name != "报告.bin" || f.BLAKE3 != hex.EncodeToString(sum[:]) || file.Size != int64(size) ||
			!f.ModTime.Equal(must(os.Stat(path)).ModTime()) || f.Executable != (runtime.GOOS != "windows") {
			t.Errorf("a file of %d bytes is described as %+v", size, f)
		}
		check(file.Ack(ctx))
		check(body.Ack(ctx))
	}
}

func TestUploadGoesOnAfterACut(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(largeFile)
	p.up.cutAfter(largeFile * 3 / 4)
	must(c.Put(ctx, client.Message{Queue: "orders", File: writeFile(t, "f", data)}))
	if sent := p.up.passed.Load(); sent > largeFile*3/2 {
		t.Errorf("%d bytes were sent for a file of %d", sent, largeFile)
	}
	wantOnly(ctx, t, c, data)
}

// interrupt starts to put a file, and gives up halfway.
func interrupt(ctx context.Context, t *testing.T, address, path string) {
	c := dial(t, address, client.Options{})
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := c.Put(ctx, client.Message{Queue: "orders", File: path, Progress: func(sent, total int64) {
		if sent >= total/2 {
			cancel()
		}
	}})
	wantError(t, err, context.Canceled)
	check(c.Close())
}

func TestSamePutGoesOnWhereItStopped(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(largeFile)
	path := writeFile(t, "f", data)
	interrupt(ctx, t, p.address, path)
	var progress []int64
	must(c.Put(ctx, client.Message{Queue: "orders", File: path, Progress: func(sent, _ int64) { progress = append(progress, sent) }}))
	if first, last := progress[0], progress[len(progress)-1]; first < largeFile/4 || last != largeFile {
		t.Errorf("progress went from %d to %d", first, last)
	}
	wantOnly(ctx, t, c, data)
}

// overwrite changes a file's first byte and keeps its size and modification time.
func overwrite(path string, data []byte) {
	modified := must(os.Stat(path)).ModTime()
	data[0]++
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	must(f.Write(data[:1]))
	check(f.Close())
	check(os.Chtimes(path, modified, modified))
}

func TestResumedPartOfAnotherVersionIsNotBlendedIn(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(4 << 20)
	path := writeFile(t, "f", data)
	interrupt(ctx, t, p.address, path)
	overwrite(path, data)
	must(c.Put(ctx, client.Message{Queue: "orders", File: path}))
	wantOnly(ctx, t, c, data)
}

func TestSourceThatChangesFailsThePut(t *testing.T) {
	ctx, c, _ := setup(t)
	data := randomBytes(1 << 20)
	changes := []func(path string){
		func(path string) { check(os.WriteFile(path, make([]byte, len(data)), 0)) },
		func(path string) { check(os.Truncate(path, 10)) },
		func(path string) { check(os.Truncate(path, 2<<20)) },
	}
	if runtime.GOOS == "linux" {
		changes = append(changes, func(path string) { overwrite(path, data) })
	}
	for _, change := range changes {
		path := writeFile(t, "f", data)
		_, err := c.Put(ctx, client.Message{Queue: "orders", File: path, Progress: func(sent, _ int64) {
			if sent == inline {
				change(path)
			}
		}})
		wantError(t, err, client.ErrChanged)
	}
	var g client.Group
	path := writeFile(t, "f", []byte("short"))
	check(g.Add(client.Message{File: path}))
	check(os.WriteFile(path, []byte("longer now"), 0))
	_, err := c.Put(ctx, client.Message{Queue: "orders", Group: &g})
	wantError(t, err, client.ErrChanged)
	if got := drain(ctx, c, "orders"); len(got) > 0 {
		t.Errorf("%d messages were stored", len(got))
	}
}

func TestLargePutWithALostConfirmationIsStoredOnce(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(1 << 20)
	var put sync.WaitGroup
	put.Go(func() {
		must(c.Put(ctx, client.Message{Queue: "orders", Body: data, Progress: func(int64, int64) { p.down.discard.Store(true) }}))
	})
	awaitStored(ctx, t, p.node, "orders")
	p.cut()
	put.Wait()
	wantOnly(ctx, t, c, data)
}

func TestLargePutCutWhileTheNodeStoresItIsStoredOnce(t *testing.T) {
	ctx, c, p := setup(t)
	// The rate limit keeps the first connection at work on the put, and the node is not told that it has ended.
	putAll(ctx, c, "slow", "first", "second")
	var put sync.WaitGroup
	const body, header = 1 << 20, 8 << 10
	put.Go(func() {
		must(c.Put(ctx, client.Message{
			Queue: "slow", Body: randomBytes(body), Headers: map[string]string{"padding": string(make([]byte, header))},
		}))
	})
	// The header goes with the upload, and again with the put.
	waitFor(ctx, func() bool { return p.up.passed.Load() > body+2*header })
	p.cutClientSide()
	put.Wait()
	putAll(ctx, c, "slow", "last")
	if got := drain(ctx, c, "slow"); len(got) != 4 {
		t.Errorf("got %d messages", len(got))
	}
}

func TestLargePutCutAfterItsBodyIsStoredWhole(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(1 << 20)
	var once sync.Once
	must(c.Put(ctx, client.Message{Queue: "orders", Body: data, Progress: func(sent, total int64) {
		if sent == total {
			once.Do(p.cut)
		}
	}}))
	wantOnly(ctx, t, c, data)
}

func TestSameFileTwiceAtOnce(t *testing.T) {
	ctx, c, _ := setup(t)
	data := randomBytes(4 << 20)
	m := client.Message{Queue: "orders", File: writeFile(t, "f", data)}
	overtaken := m
	var once sync.Once
	overtaken.Progress = func(sent, _ int64) {
		if sent > 0 {
			once.Do(func() { must(c.Put(ctx, m)) })
		}
	}
	must(c.Put(ctx, overtaken))
	check(receiveOne(ctx, c, "orders").Ack(ctx))
	wantOnly(ctx, t, c, data)
}

func TestDownloadGoesOnAfterACut(t *testing.T) {
	ctx, c, p := setup(t)
	data := randomBytes(largeFile)
	must(c.Put(ctx, client.Message{Queue: "quick", File: writeFile(t, "f", data)}))
	r := must(c.OpenReceiver(ctx, "quick", client.ReceiveOptions{Limit: 1}))
	p.down.cutAfter(largeFile * 3 / 4)
	var have bytes.Buffer
	_, err := io.Copy(&have, must(must(r.Receive(ctx)).Open(ctx)))
	wantError(t, err, client.ErrLeaseLost)

	d := must(r.Receive(ctx))
	must(io.Copy(&have, must(d.Resume(ctx, bytes.NewReader(have.Bytes())))))
	if got := p.down.passed.Load(); !bytes.Equal(have.Bytes(), data) || got > largeFile*3/2 {
		t.Errorf("the file differs, or took %d bytes for its %d", got, largeFile)
	}
	data[0]++
	for _, wrong := range [][]byte{data[:largeFile-1], data} {
		_, err = io.ReadAll(must(d.Resume(ctx, bytes.NewReader(wrong))))
		wantError(t, err, client.ErrDamaged)
	}
}

func TestGroupsOfBytesAndFiles(t *testing.T) {
	ctx, c, p := setup(t)
	for _, test := range []struct{ members, fileSize int }{{4, 10}, {200_000, 1 << 20}} {
		data := randomBytes(test.fileSize)
		files := map[int]string{2: writeFile(t, "f", data), test.members: writeFile(t, "empty", nil)}
		var g client.Group
		for n := 1; n <= test.members; n++ {
			if path := files[n]; path != "" {
				check(g.Add(client.Message{File: path, FileName: "dir/" + strconv.Itoa(n)}))
			} else {
				check(g.Add(client.Message{Body: []byte(strconv.Itoa(n)), Key: "own"}))
			}
		}
		p.up.cutAfter(2 << 20)
		id := must(c.Put(ctx, client.Message{Queue: "orders", Group: &g, Type: "shared"}))
		check(g.Close())

		d, n := receiveOne(ctx, c, "orders"), 0
		for m, err := range d.Members(ctx) {
			check(err)
			n++
			ok := m.ID == fmt.Sprint(id, ".", n) && m.Type == "shared" &&
				*m.Group == client.GroupInfo{ID: id, Index: n, Count: test.members}
			switch n {
			case 2:
				ok = ok && m.File.Name == "dir/2" && bytes.Equal(readAll(ctx, m), data)
				wantError(t, m.Ack(ctx), client.ErrInvalid)
			case test.members:
				ok = ok && m.File != nil && len(readAll(ctx, m)) == 0
			default:
				ok = ok && string(m.Body) == strconv.Itoa(n) && m.Key == "own"
			}
			if !ok {
				t.Fatalf("member %d is %+v", n, m)
			}
		}
		if n != test.members || !d.IsGroup() {
			t.Errorf("got %d of %d members", n, test.members)
		}
		check(d.Ack(ctx))
	}
}
