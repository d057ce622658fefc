"""Puts a message and gets it back with stomp.py.

    python3 stomp_queue.py 127.0.0.1:61613 orders
"""
import queue
import sys

import stomp

address, name = sys.argv[1:]
host, port = address.rsplit(":", 1)
messages, answers = queue.Queue(), queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_message(self, frame):
        messages.put(frame)

    def on_receipt(self, frame):
        answers.put(None)

    def on_error(self, frame):
        answers.put(frame.body)


def confirm():
    """Waits for a receipt, which the node sends once the change is on disk."""
    refusal = answers.get(timeout=60)
    if refusal:
        sys.exit(refusal)


connection = stomp.Connection([(host, int(port))], reconnect_attempts_max=-1)  # it waits for a node that is down
connection.set_listener("", Listener())
connection.connect(wait=True)

connection.send(f"/queue/{name}", "héllo from Python", receipt="put")
confirm()

connection.subscribe(f"/queue/{name}", id="1", ack="client-individual", headers={"prefetch-count": 1})
frame = messages.get(timeout=60)
print(frame.body)
connection.ack(frame.headers["message-id"], "1", receipt="ack")
confirm()
connection.disconnect()
