# Three sites, each with a channel to the other two. Messages take the cheapest path that is up.
network: sites
topology: mesh

defaults: {queue: {custody: true}}   # an origin keeps each message until its destination has it

nodes:
  berlin: {listen: 127.0.0.1:7400, client: 127.0.0.1:7401}
  lisbon: {listen: 127.0.0.1:7410, client: 127.0.0.1:7411, queues: {reports: }}
  paris: {listen: 127.0.0.1:7420}

channels:
  # This tunes a channel that the mesh has made. The direct line is dear, so the way through Paris wins.
  - {from: berlin, to: lisbon, cost: 5}
