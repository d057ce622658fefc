// The path lies under cmd/, so that the benchmarks may import cmd/internal/load, which `postroad bench` uses too.
module github.com/postroad-mq/postroad/cmd/bench

go 1.26.0

require (
	github.com/nats-io/nats.go v1.56.0
	github.com/postroad-mq/postroad v0.0.0
	golang.org/x/sys v0.50.0
)

require (
	github.com/Azure/go-amqp v1.7.0
	github.com/antithesishq/antithesis-sdk-go v0.9.0-default-no-op // indirect
	github.com/google/go-tpm v0.9.8 // indirect
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/klauspost/cpuid/v2 v2.0.12 // indirect
	github.com/minio/highwayhash v1.0.4 // indirect
	github.com/nats-io/jwt/v2 v2.8.3 // indirect
	github.com/nats-io/nats-server/v2 v2.15.3 // indirect
	github.com/nats-io/nkeys v0.4.17 // indirect
	github.com/nats-io/nuid v1.0.1 // indirect
	github.com/zeebo/blake3 v0.2.4 // indirect
	golang.org/x/crypto v0.60.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/postroad-mq/postroad => ../

tool github.com/nats-io/nats-server/v2
