"""Sends an order and receives it again, with stomp.py."""

import queue
import sys

import stomp
from stomp.utils import Frame

inbox: queue.Queue[Frame] = queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_message(self, frame: Frame) -> None:
        inbox.put(frame)

    def on_error(self, frame: Frame) -> None:
        print("error:", frame.headers["message"], file=sys.stderr)


host, port = (sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:61613").split(":")
connection = stomp.Connection12([(host, int(port))])
connection.set_listener("orders", Listener())
connection.connect(wait=True)

connection.send("/queue/orders", "honey from Python", content_type="text/plain", jars=3)

connection.subscribe("/queue/orders", id="orders", ack="client-individual")
order = inbox.get(timeout=10)
print("received:", order.body)
connection.ack(order.headers["ack"])
connection.disconnect(receipt="bye")
