"""The stomp.py driver. It uses Artemis's headers; the browser's driver uses ActiveMQ Classic's."""

import base64
import queue
import time
import uuid
from collections.abc import Callable
from urllib.parse import urlparse

import stomp
from stomp.utils import Frame

from driver import Address, Letter, Request, serve

TEMPORARY = "/temp-queue/replies"


class Inbox(stomp.ConnectionListener):
    def __init__(self) -> None:
        self.messages: queue.Queue[Frame] = queue.Queue()
        self.answers: queue.Queue[Frame] = queue.Queue()

    def on_message(self, frame: Frame) -> None:
        self.messages.put(frame)

    def on_connected(self, frame: Frame) -> None:
        self.answers.put(frame)

    on_receipt = on_connected
    on_error = on_connected


class Party:
    def __init__(self, request: Request) -> None:
        url = urlparse(request["url"])
        self.timeout = request["timeoutMillis"] / 1000
        self.inbox = Inbox()
        self.received: dict[str, str] = {}
        self.transaction: str | None = None
        self.acked_in_transaction: list[str] = []
        self.connection = stomp.Connection12([(url.hostname, url.port)], auto_decode=False)
        self.connection.set_listener("inbox", self.inbox)
        client_id = request.get("clientId")
        self.connection.connect(headers={"client-id": client_id} if client_id else {})
        self.await_answer()

    def await_answer(self) -> None:
        frame = self.inbox.answers.get(timeout=self.timeout)
        if frame.cmd == "ERROR":
            raise RuntimeError(frame.headers.get("message"), frame.body)

    def confirmed(self, call: Callable[..., object], *args: object, **options: object) -> None:
        call(*args, receipt=str(uuid.uuid4()), **options)
        self.await_answer()

    def destination(self, address: Address) -> str:
        if address["kind"] == "temporary":
            return TEMPORARY
        if address["kind"] == "reply":
            return self.received["reply-to"]
        return f"/{address['kind']}/{address['name']}"

    def send(self, request: Request) -> None:
        letter = request["message"]
        ttl = letter.get("ttlMillis")
        headers = {
            "priority": str(letter["priority"]),
            "correlation-id": letter.get("correlationId"),
            "type": letter.get("type"),
            "reply-to": TEMPORARY if letter.get("wantsReply") else None,
            "expires": str(int(time.time() * 1000) + ttl) if ttl else None,
            "transaction": self.transaction,
        } | {name: value["value"] for name, value in letter["properties"].items()}
        text = letter["kind"] == "text"
        self.confirmed(
            self.connection.send,
            self.destination(request["address"]),
            letter["body"].encode() if text else base64.b64decode(letter["body"]),
            content_type="text/plain;charset=utf-8" if text else "application/octet-stream",
            headers={name: value for name, value in headers.items() if value is not None},
        )

    def subscribe(self, request: Request) -> None:
        headers = {}
        if "selector" in request:
            headers["selector"] = request["selector"]
        if "durable" in request:
            headers["durable-subscription-name"] = request["durable"]
        source = self.destination(request["address"])
        self.confirmed(self.connection.subscribe, source, "0", "client-individual", headers)

    def receive(self, request: Request) -> Letter | None:
        try:
            frame = self.inbox.messages.get(timeout=request["timeoutMillis"] / 1000)
        except queue.Empty:
            return None
        self.received = headers = frame.headers
        text = "content-length" not in headers or headers.get("content-type", "").startswith(
            ("text/", "application/json")
        )
        return {
            "kind": "text" if text else "bytes",
            "body": (frame.body if text else base64.b64encode(frame.body)).decode(),
            "properties": {name: {"type": "string", "value": v} for name, v in headers.items()},
            "correlationId": headers.get("correlation-id"),
            "type": headers.get("type"),
            "priority": int(headers.get("priority", 4)),
            "redelivered": headers.get("redelivered") == "true",
        }

    def ack(self, _: Request) -> None:
        self.confirmed(self.connection.ack, self.received["ack"], self.transaction)
        self.acked_in_transaction.append(self.received["ack"])

    def nack(self, _: Request) -> None:
        self.confirmed(self.connection.nack, self.received["ack"])

    def begin(self, _: Request) -> None:
        self.transaction = str(uuid.uuid4())
        self.acked_in_transaction = []
        self.confirmed(self.connection.begin, self.transaction)

    def commit(self, _: Request) -> None:
        self.confirmed(self.connection.commit, self.transaction)
        self.transaction = None

    def rollback(self, _: Request) -> None:
        self.confirmed(self.connection.abort, self.transaction)
        self.transaction = None
        # ABORT only undoes the ACKs: the messages stay with this consumer until it gives them up.
        for ack in self.acked_in_transaction:
            self.confirmed(self.connection.nack, ack)

    def unsubscribe(self, request: Request) -> None:
        headers = {"durable-subscription-name": request["durable"]}
        self.confirmed(self.connection.unsubscribe, "0", headers)

    def close(self, _: Request) -> None:
        self.confirmed(self.connection.disconnect)


if __name__ == "__main__":
    serve(Party)
