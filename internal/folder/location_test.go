package folder

import (
	"sync"
	"testing"
)

func TestSeveralMayOpenANewLocationAtOnce(t *testing.T) {
	location := Location{Dir: t.TempDir(), StateDir: t.TempDir()}
	var opening sync.WaitGroup
	for range 8 {
		opening.Go(func() {
			f, err := location.Open()
			if err != nil {
				t.Error(err)
				return
			}
			f.Close()
		})
	}
	opening.Wait()
}
