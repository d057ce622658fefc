# One name, `work`, for a queue on each of two machines. The node that takes a put picks the member.
network: render
topology: star
hub: office

defaults: {queue: {custody: true}}   # an origin keeps each message until its destination has it

nodes:
  office: {listen: 127.0.0.1:7400, client: 127.0.0.1:7401}
  small: {client: 127.0.0.1:7411, queues: {jobs: }}
  large: {client: 127.0.0.1:7421, queues: {jobs: }}

clusters:
  work:
    policy: weighted          # or failover, bytes, least_backlog, key
    members:
      - {queue: jobs@small, weight: 1}
      - {queue: jobs@large, weight: 2}
