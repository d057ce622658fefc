"""Prints the first COUNT messages that start with a prefix, from the node's xpub port.

    python3 zeromq_sub.py 127.0.0.1:5560 prices. 2
"""
import sys

import zmq

address, prefix, count = sys.argv[1:]
with zmq.Context() as context, context.socket(zmq.SUB) as socket:
    socket.connect(f"tcp://{address}")
    socket.subscribe(prefix)
    for _ in range(int(count)):
        print(*(frame.decode() for frame in socket.recv_multipart()), flush=True)
