// Command postroad runs the nodes of a Postroad network, and talks to them.
package main

import "github.com/postroad-mq/postroad/cmd/cli"

func main() { cli.Main() }
