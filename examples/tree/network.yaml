# A head office, two regions and their branches. Each node names its parent, and dials it.
network: acme
topology: tree

defaults: {queue: {custody: true}}   # an origin keeps each message until its destination has it

roles:
  branch:                     # what every branch has
    queues:
      orders: {remote: orders@hq}
      transfers:              # any other branch may write to this one...
      prices: {accept_from: [hq]}   # ...and only the head office to this one

nodes:
  hq:
    listen: 127.0.0.1:7400
    client: 127.0.0.1:7401
    queues:
      orders:

  # The regions only relay. They keep each message on disk until the next node has it.
  north: {parent: hq, listen: 127.0.0.1:7410}
  south: {parent: hq, listen: 127.0.0.1:7420}

  # A branch has no `listen`, so it works behind NAT.
  oslo: {parent: north, role: branch, client: 127.0.0.1:7431}
  rome: {parent: south, role: branch, client: 127.0.0.1:7441}
