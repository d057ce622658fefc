network: clients
nodes:
  hq:
    client: 127.0.0.1:7401
    http: 127.0.0.1:7402
    stomp: 127.0.0.1:61613
    amqp: 127.0.0.1:5672
    zeromq: {xsub: 127.0.0.1:5559, xpub: 127.0.0.1:5560, history: true}
    text_hub: 127.0.0.1:9999
    queues:
      orders:
