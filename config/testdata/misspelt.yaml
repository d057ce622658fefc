network: acme
topology: tree
nodes:
  hq:
    lisen: 127.0.0.1:7400
    queues:
      orders:
  shop:
    parent: hq
    queues:
      orders: {remote: ordres@hq}
