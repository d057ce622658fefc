"""Puts a message and gets it back with Qpid Proton, which connects again by itself if it must.

    python3 amqp_queue.py 127.0.0.1:5672 orders
"""
import sys
import uuid

from proton import Message
from proton.handlers import MessagingHandler
from proton.reactor import Container

address, name = sys.argv[1:]


class Greeter(MessagingHandler):
    # Without durable, AMQP keeps a message in memory only. With postroad_id, it is safe to send again.
    unconfirmed = Message(body="héllo from Proton", durable=True, properties={"postroad_id": str(uuid.uuid4())})

    def on_start(self, event):
        event.container.create_sender(event.container.connect(address), name)

    def on_link_opened(self, event):
        if event.link.is_sender and self.unconfirmed:
            event.link.send(self.unconfirmed)

    def on_accepted(self, event):
        """The message is on disk."""
        self.unconfirmed = None
        event.container.create_receiver(event.connection, name)

    def on_rejected(self, event):
        sys.exit(event.delivery.remote.condition.description)

    def on_message(self, event):
        """The message is acknowledged when this returns."""
        print(event.message.body)
        event.connection.close()


Container(Greeter(prefetch=1)).run()
