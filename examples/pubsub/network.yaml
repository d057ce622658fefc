# Two stadiums publish scores. Anyone may subscribe, at any node.
network: league
topology: tree
defaults: {queue: {custody: true}}   # an origin keeps each message until its destination has it

nodes:
  hq:
    listen: 127.0.0.1:7400
    client: 127.0.0.1:7401
    queues:
      archive:
    subscriptions:
      - {topic: "scores.**", to: archive}   # a queue that gets every score
  north:
    parent: hq
    client: 127.0.0.1:7411
  south:
    parent: hq
    client: 127.0.0.1:7421
topics:
  - match: "scores.**"
    retain: 7d
    publish_from: [north, south]
