# Every key of the network file. One file describes the whole network, and every
# node reads the same one. Check it with: postroad config check -c network.yaml
#
# A value shown is the default, unless its comment says "example".
# A reload applies every key except those marked [restart].
# Paths are relative to this file, and {node} in a path is the node's name.

network: acme                       # example; required [restart]
topology: tree                      # example: tree, star, mesh, or custom (the default: only `channels`)
# hub: hq                           # the centre of a star
data: data                          # a node uses data/NAME [restart]
managed_from: hq                    # example; the node from which the others are operated. Off unless named
audit_retain: 400d                  # how long a node keeps audit records
audit_max_bytes: 0                  # and the most that it keeps; 0: a tenth of its disk
pki: pki                            # ca.crt, ca.key, NAME.crt, NAME.key; a node never needs ca.key
revoked: []                         # serial numbers from `postroad cert ls`
naming: free                        # or strict: groups must be CID_APP_GROUP or PID_APP_GROUP
unknown_destination_wait: 24h       # how long a message waits for a node or queue that a relay does not know

units:                              # separate stores; the unit `default` always exists
  billing: {max_bytes: 50GiB}       # example; 0, the default, is the disk less min_free_disk

defaults:                           # what every channel and every local queue starts from
  channel: {}
  queue: {}

roles:                              # any node keys. A node's own keys win over its role's, those over defaults
  branch:                           # example
    parent: hq
    uplink: {mode: on_demand}
    queues:
      files: {inbox: "in/{node}"}
      reports:

nodes:
  hq:
    # replicas: {a: 10.0.0.1:7403, b: 10.0.0.2:7403, c: 10.0.0.3:7403}   # example: 3 or 5 machines; see docs/guides/replicas.md
    # Listeners. The addresses are examples; each is off unless named.
    listen: 127.0.0.1:7400          # channels, UDP and TCP. Without it a node only dials
    client: 127.0.0.1:7401          # applications and the command line; the default under `run`
    http: 127.0.0.1:7402            # console, HTTP API, metrics
    stomp: 127.0.0.1:61613
    amqp: 127.0.0.1:5672            # AMQP 1.0, for JMS and other clients
    zeromq: {xsub: 127.0.0.1:5559, xpub: 127.0.0.1:5560, history: false}
    text_hub: 127.0.0.1:9999        # the sub, unsub and pub text protocol
    tls: false                      # for client listeners: true (the node's certificate) or {cert: FILE, key: FILE}
    insecure: false                 # true allows client listeners off loopback without users and tls
    pprof: false                    # Go's profiler, on the http listener
    advertise: 127.0.0.1:7400       # example: what peers dial, where it differs from listen

    rate: 0                         # cap on all puts and publications, like 50000/s; 0: none
    max_message_size: 4MiB          # byte messages; files are limited only by disk
    min_free_disk: 256MiB
    max_transient_bytes: 64MiB      # memory for transient messages
    dedup_window: 72h               # how long a producer's own id is remembered
    prepare_timeout: 1m             # then the node asks about an undecided two-phase put,
    prepare_checks: 15              # this many times, and then dead-letters it

    queues:
      orders:
        unit: default               # a reload cannot change it
        max_messages: 0             # 0: no limit of its own
        max_bytes: 0
        rate: 0                     # cap on puts, like 1000/s; 0: none
        retries: 16                 # after the first delivery; then the dead-letter queue
        retry_delay: 1s             # doubles each time, up to max_retry_delay
        max_retry_delay: 10m
        ack_timeout: 30s
        ordered: false              # true: one message of a key at a time; those without a key share one
        custody: false              # true: the origin keeps a copy until this queue has it; {keep: 24h}: and for so long after
        delta: false                # true: a large file travels as its difference from an earlier version
        audit: false                # true: record byte messages in the audit trail, as files always are
        on_expiry: drop             # or dead_letter
        accept_from: ["*"]          # origin nodes, by name, pattern or role:NAME
      uploads:
        expect:                     # example; a sender whose file has not arrived by then is a problem in `status`
          - {from: "role:branch", name: "sales-*.csv", by: "06:00", days: [mon, tue, wed, thu, fri, sat], timezone: Local}
        inbox:                      # writes arriving files to a folder; `inbox: in/hq` is short for it
          dir: in/hq                # example
          path: "{name}"            # also {origin}, {date}, {put_date}, {id}
          on_conflict: number       # or replace
          file_mode: "0660"         # example; folders follow it. Without it, the umask decides
          exec: [./load.sh]         # example: run for each landed file, without a shell
          exec_timeout: 10m
          shared: false             # true: every replica mounts this folder. An outbox has this key too
      reports:
        remote: reports@shop        # example: another name for a queue elsewhere, or for a cluster
        outbox:                     # sends the files of a folder, then removes them
          dir: out                  # example
          settle: 2s                # how long a file must stay unchanged
          ignore: [".*", "*.tmp", "*.part"]
          ready_suffix: ""          # if set, a file waits for its twin with this suffix
          priority: 4
          archive: sent             # example: sent files are moved here, not deleted
          receipt: orders           # example: a queue that is told what becomes of each file
    send_queues:                    # limits on what waits here for each destination; the first match applies
      - {to: "reports@*", max_bytes: 20GiB, max_messages: 0}   # example
    subscriptions:
      - {topic: "prices.**", to: orders, from: new}            # example: feed a queue from a topic; or from: retained

  shop:
    role: branch                    # example
    client: 127.0.0.1:7411

  depot:
    parent: hq                      # example: in a tree, every node but the top one names its parent
    uplink: {}                      # channel keys for the channel to its parent or hub
    client: 127.0.0.1:7421
    queues:
      orders:

channels:                           # adds a channel, or tunes one that the topology made
  - from: depot                     # who dials; messages go both ways
    to: hq
    mode: persistent                # or on_demand
    idle: 30s                       # on_demand: hang up after this long
    poll: 5m                        # on_demand: a node that cannot be dialled calls this often
    metered: false                  # true: bytes are paid for, so save them at some cost in speed
    heartbeat: 1s                   # of an idle channel, up to 10m; the default is 25s when metered
    lines:                          # example: addresses of `to`, best first; the default is its advertise
      - 127.0.0.1:7400
      - {address: 127.0.0.1:7500, bandwidth: 1Mbit}
    transport: auto                 # quic, tcp
    max_stripes: 128                # most parallel connections on a lossy link
    chunk_size: 64KiB               # the most sent of one message before another may go; 512B to 4MiB
    compression: auto               # zstd, s2, none, or a plug-in's name
    extra_cipher: none              # or a plug-in's name. It is applied inside TLS, which is always on
    bandwidth: unlimited            # cap in each direction, like 10Mbit; 0 holds everything below priority 9
    schedule:                       # example; the first window that holds the time applies
      - {start: "08:00", end: "18:00", bandwidth: 2Mbit}
    timezone: Local                 # of the schedule, like UTC or Asia/Shanghai
    cost: 1                         # messages take the path with the lowest sum

clusters:
  work:                             # example; `put work` is valid on every node
    policy: weighted                # failover, bytes, least_backlog, key
    members:                        # all in one unit
      - {queue: orders@hq, weight: 1}
      - orders@depot

topics:                             # topics need no declaration; the first matching entry applies
  - match: "prices.**"              # example
    unit: default
    retain: 72h                     # each topic's latest message is kept for good
    max_bytes: 1GiB
    when_full: refuse               # or drop_oldest; matters only for what a durable reader still needs
    rate: 0                         # cap on publications, like 1000/s; 0: none
    ordered: false
    latest_only: false              # true: a newer one with the same topic and file name replaces one that waits
    delta: false
    publish_from: ["*"]
    outbox: {node: hq, dir: publish, topic: prices.lists}   # example; it also takes the keys of a queue's outbox

users:                              # example; without users, client listeners must be on loopback
  app:
    # No password matches this hash. Make your own with `postroad user hash`.
    password_hash: "$argon2id$v=19$m=19456,t=2,p=1$AAAAAAAAAAAAAAAAAAAAAA$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
    nodes: ["*"]                    # where this login works
    admin: false
    allow:                          # example; a queue is matched as the queue@node that it resolves to
      - {put: "orders@hq"}
      - {get: "reports@role:branch"}
      - {pub: "prices.**", as: "PID_shop_*"}
      - {sub: "news.*", as: "CID_shop_*"}
      - {read: audit}               # or metrics; it permits nothing else
