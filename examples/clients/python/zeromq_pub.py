"""Publishes each argument as one frame on the node's xsub port.

    python3 zeromq_pub.py 127.0.0.1:5559 prices.eur,1.08 prices.gbp,1.27
"""
import sys

import zmq

address, *frames = sys.argv[1:]
with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
    socket.connect(f"tcp://{address}")
    # A PUB socket drops what it sends before the node has subscribed. XPUB is a PUB that can wait for that.
    socket.recv()
    for frame in frames:
        socket.send_string(frame)
