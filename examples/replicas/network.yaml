network: acme
topology: tree
nodes:
  hq:
    # On three machines, `a: 10.0.0.1:7403` is enough. On one, each replica needs ports of its own.
    replicas:
      a: {address: 127.0.0.1:7403, listen: 127.0.0.1:7400, client: 127.0.0.1:7401}
      b: {address: 127.0.0.1:7413, listen: 127.0.0.1:7410, client: 127.0.0.1:7411}
      c: {address: 127.0.0.1:7423, listen: 127.0.0.1:7420, client: 127.0.0.1:7421}
    queues:
      orders:
  shop:
    parent: hq
    client: 127.0.0.1:7431
