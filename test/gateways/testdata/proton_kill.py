"""Sends at one node and receives at another with Qpid Proton, while both are killed."""
import sys

from proton import Message
from proton.handlers import MessagingHandler
from proton.reactor import Backoff, Container, Selector
from proton.utils import BlockingConnection, SyncRequestResponse

hq, shop = sys.argv[1:]
COUNT, WINDOW = 400, 20


class Exchange(MessagingHandler):
    def __init__(self):
        super().__init__()
        self.unconfirmed, self.sent, self.got, self.killed = set(range(COUNT)), {}, set(), False

    def on_start(self, event):
        self.connections = [event.container.connect(url, reconnect=Backoff(max_delay=0.2)) for url in (shop, hq)]
        self.sender = event.container.create_sender(self.connections[0], "orders@hq")
        event.container.create_receiver(self.connections[1], "orders", options=Selector("n >= 0"))

    def on_disconnected(self, event):
        if event.connection == self.connections[0]:
            self.sent = {}

    def on_sendable(self, event):
        for n in sorted(self.unconfirmed - set(self.sent.values()))[:max(0, WINDOW - len(self.sent))]:
            message = Message(body={"n": n}, durable=True, properties={"n": n, "postroad_id": f"proton-{n}"})
            self.sent[self.sender.send(message).tag] = n

    def on_accepted(self, event):
        self.unconfirmed.discard(self.sent.pop(event.delivery.tag, None))
        self.on_sendable(event)
        self.finish()

    def on_message(self, event):
        self.got.add(event.message.body["n"])
        if len(self.got) == COUNT // 8 and not self.killed:
            self.killed = True
            print("! kill", flush=True)
            sys.stdin.readline()
        self.finish()

    def finish(self):
        if len(self.got) == COUNT and not self.unconfirmed:
            for connection in self.connections:
                connection.close()


Container(Exchange()).run()

# Proton asks for its queue of replies with a dynamic source.
print("! answer with the Go client", flush=True)
reply = SyncRequestResponse(BlockingConnection(shop, timeout=45), "questions@hq").call(Message(body="héllo", properties={"amount": 7}))
print(reply.body)
