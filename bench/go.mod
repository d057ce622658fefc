module github.com/postroad-mq/postroad/bench

go 1.26.0

require golang.org/x/sys v0.50.0

replace github.com/postroad-mq/postroad => ../
