# Alert rules for Postroad. The thresholds are starting points.
groups:
  - name: postroad
    rules:
      - alert: PostroadNodeDown
        expr: up{job="postroad"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} does not answer."
          remedy: "Check that it is running, and that the scrape may log in."
      - alert: PostroadUnitOutOfService
        expr: postroad_unit_up == 0
        labels: {severity: critical}
        annotations:
          summary: "Unit {{ $labels.unit }} of {{ $labels.node }} is out of service."
          remedy: "Check the disk, and restart the node."
      - alert: PostroadUnitFilling
        expr: postroad_unit_used_bytes / postroad_unit_quota_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unit {{ $labels.unit }} of {{ $labels.node }} is over 70% full, and refuses puts at 80%."
          remedy: "Consume or purge messages, free disk space, or raise max_bytes."
      - alert: PostroadDiskLow
        expr: postroad_unit_free_disk_bytes < 2^30
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The disk of unit {{ $labels.unit }} of {{ $labels.node }} has less than 1 GiB left."
          remedy: "Free disk space."
      - alert: PostroadSlowCommits
        expr: rate(postroad_unit_commit_seconds_sum[5m]) / rate(postroad_unit_commit_seconds_count[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A commit in unit {{ $labels.unit }} of {{ $labels.node }} takes over 250 ms."
          remedy: "Check what else uses the disk."
      - alert: PostroadChannelDown
        expr: postroad_channel_state{state="down"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The channel from {{ $labels.node }} to {{ $labels.peer }} is down."
          remedy: "`postroad channel ls` gives the cause. Messages wait meanwhile."
      - alert: PostroadQueueBlocked
        expr: postroad_queue_blocked == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Messages for {{ $labels.queue }} are held up at {{ $labels.node }}."
          remedy: "`postroad status` gives the cause and the remedy."
      - alert: PostroadQueueStalled
        expr: postroad_queue_oldest_age_seconds{queue!~"sys[.].*"} > 3600 and rate(postroad_queue_out_total[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} at {{ $labels.node }} has messages over an hour old, and none is leaving."
          remedy: "Check its consumers."
      - alert: PostroadDeadLetters
        expr: postroad_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unit {{ $labels.unit }} of {{ $labels.node }} holds dead letters."
          remedy: "See why with `postroad get --peek`, and then redrive or purge them."
      - alert: PostroadSenderLate
        expr: postroad_expect_late > 0
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} at {{ $labels.node }} lacks the file of {{ $value }} expected senders."
          remedy: "`postroad expect ls --state late` names them."
      - alert: PostroadConsumerFallingBehind
        expr: postroad_consumer_lag > 10000 and deriv(postroad_consumer_lag[15m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Consumer group {{ $labels.consumer }} at {{ $labels.node }} is far behind, and is not catching up."
          remedy: "Add members, or remove the group with `postroad consumer rm`."
      - alert: PostroadNoLeader
        expr: max by (node) (postroad_replica_has_leader) == 0 unless on (node) postroad_replicas_spare
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.node }} leads, so it takes no messages."
          remedy: "Start a majority of its replicas, and check the network between them."
      - alert: PostroadNoSpareReplica
        expr: postroad_replicas_spare == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "One more failed replica would stop {{ $labels.node }}."
          remedy: "`postroad status` says which are missing, and why."
      - alert: PostroadReplicaMissing
        expr: postroad_replica_up == 0 or postroad_replica_behind_commits > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of {{ $labels.node }} is down, copying or far behind."
          remedy: "`postroad status` says why."
      - alert: PostroadCertificateExpiring
        expr: postroad_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.node }} ends within 30 days."
          remedy: "Renew it with `postroad cert renew`, copy it to the node, and reload."
      - alert: PostroadTLSCertificateExpiring
        expr: postroad_tls_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate that {{ $labels.node }} shows to its clients ends within 30 days."
          remedy: "Replace the files named under `tls`, and reload."
