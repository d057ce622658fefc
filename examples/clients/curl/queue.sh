#!/bin/sh
# Puts a message and gets it back with curl and jq.
#
#     sh queue.sh 127.0.0.1:7402 orders
set -eu
api=http://$1/v1
queue=$2

# The answer, 201, comes once the message is on disk.
curl -fsS -o /dev/null --data-binary 'héllo from curl' "$api/queues/$queue/messages"

messages=$(curl -fsS -X POST "$api/queues/$queue/receive?wait=30s")
printf '%s' "$messages" | jq -r '.[0].body'
lease=$(printf '%s' "$messages" | jq -r '.[0].lease')
curl -fsS -o /dev/null -X POST "$api/leases/$lease/ack"
