package plugins

import (
	"fmt"
	"strings"
	"testing"
)

type codec struct{ Codec }

func TestRegistration(t *testing.T) {
	t.Cleanup(func() { clear(codecs) })
	RegisterCodec("mine", codec{})
	delete(Codecs(), "mine")
	if Codecs()["mine"] == nil || len(Ciphers()) != 0 {
		t.Errorf("codecs %v, ciphers %v", Codecs(), Ciphers())
	}
	for name, want := range map[string]string{"mine": "is taken", "zstd": "is taken", "My Codec": "not a valid name", "": "not a valid name"} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("registering %q: %s", name, got)
				}
			}()
			RegisterCodec(name, codec{})
		}()
	}
}
