package password

import (
	"strings"
	"testing"
)

// reference is "password" as the Argon2 reference implementation hashes it.
const reference = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4"

func TestAHashMatchesOnlyItsPassword(t *testing.T) {
	long := strings.Repeat("x", maxBcryptBytes)
	ofLong, err := Bcrypt(long)
	if err != nil {
		t.Fatal(err)
	}
	for text, password := range map[string]string{reference: "password", Argon2id("密码 $"): "密码 $", ofLong: long} {
		h, err := Parse(text)
		if err != nil || !h.Matches(password) || h.Matches(password+"x") {
			t.Errorf("%s does not match exactly its password: %v", text, err)
		}
	}
	if _, err := Bcrypt(long + "x"); err == nil {
		t.Error("bcrypt took a password of which it would ignore the end")
	}
}

func TestParseRefusesWhatIsMalformedOrCostly(t *testing.T) {
	for _, change := range [][2]string{
		{"argon2id", "argon2i"}, {"v=19", "v=16"}, {"m=256", "m=262145"}, {"t=2", "t=0"}, {"t=2", "t=17"}, {"p=1", "p=0"},
		{"p=1", "p=1x"}, {"c29tZXNhbHQ", "c29t"}, {"$nf65", "$!f65"}, {reference, "$2a$16$" + strings.Repeat("a", 53)},
	} {
		if _, err := Parse(strings.Replace(reference, change[0], change[1], 1)); err == nil {
			t.Errorf("%s was accepted", change[1])
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(reference)
	f.Add("$2a$04$" + strings.Repeat("a", 53))
	f.Fuzz(func(t *testing.T, text string) {
		h, err := Parse(text)
		if err == nil && h.MemoryBytes() > MaxMemoryBytes {
			t.Errorf("%q takes %d bytes", text, h.MemoryBytes())
		}
		if err == nil && h.bcrypt == nil && h.memoryKiB <= 256 && h.Matches("not the password") {
			t.Errorf("%q matches another password", text)
		}
	})
}
