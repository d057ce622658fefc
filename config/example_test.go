package config_test

import (
	"errors"
	"fmt"

	"github.com/postroad-mq/postroad/config"
)

func ExampleLoad() {
	_, err := config.Load("../examples/network.yaml")
	fmt.Println(err)

	_, err = config.Load("testdata/misspelt.yaml")
	if mistakes, ok := errors.AsType[*config.Error](err); ok {
		for _, p := range mistakes.Problems {
			fmt.Printf("line %d: %s\n", p.Line, p.Cause)
		}
	}
	// Output:
	// <nil>
	// line 5: unknown key "lisen" in a node; did you mean "listen"?
	// line 11: unknown queue "ordres" on node "hq"; did you mean "orders"?
}
