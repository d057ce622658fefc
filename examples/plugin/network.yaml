# Two nodes whose channel needs both plug-ins. Run it with: go run . up -c network.yaml
network: plugged
topology: tree
nodes:
  hq:
    listen: 127.0.0.1:7400
    client: 127.0.0.1:7401
    queues:
      orders:
  shop:
    parent: hq
    client: 127.0.0.1:7411
    uplink: {compression: lz4, extra_cipher: sm4-gcm}
