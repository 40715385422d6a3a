"""The Python Qpid Proton driver, on its blocking API."""

import base64
import json
from collections.abc import Callable
from typing import Any, cast

from proton import Delivery, Described, Link, Message, Sender, Timeout, int32, symbol
from proton.handlers import TransactionHandler
from proton.reactor import Container, DurableSubscription, LinkOption, Selector, Transaction
from proton.utils import BlockingConnection, BlockingReceiver, BlockingSender

from driver import Address, Letter, Request, Value, serve

PARSERS: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: text == "true",
    "int": int32,
    "long": int,
    "double": float,
    "string": str,
}
TYPE_NAMES = {bool: "boolean", int32: "int", int: "long", float: "double", str: "string"}


def describe(value: object) -> Value:
    text = value if isinstance(value, str) else json.dumps(value)
    return {"type": TYPE_NAMES.get(type(value), type(value).__name__), "value": text}


class Kind(LinkOption):
    """Says whether the address is a queue or a topic."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def apply(self, link: Link) -> None:
        terminus = link.target if link.is_sender else link.source
        terminus.capabilities.put_object(symbol(self.kind))


class Steps(TransactionHandler):
    """Records how each declare and discharge ended."""

    def __init__(self) -> None:
        self.failures: list[object] = []

    def record(self, event: Any) -> None:
        self.failures.append(event.delivery.remote.condition)

    on_transaction_declared = on_transaction_declare_failed = record
    on_transaction_committed = on_transaction_commit_failed = on_transaction_aborted = record


class DistributedTransaction(Transaction):
    _declare: Any

    def declare(self) -> None:
        global_id = Described(symbol("example:xid"), b"branch")
        self._declare = self._send_ctrl(symbol("amqp:declare:list"), [global_id])


class Party:
    receiver: BlockingReceiver
    received: Message

    def __init__(self, request: Request) -> None:
        container = Container()
        container.container_id = request.get("clientId", container.container_id)
        self.connection = BlockingConnection(
            request["url"], timeout=request["timeoutMillis"] / 1000, container=container
        )
        self.senders: dict[str, BlockingSender] = {}
        self.steps = Steps()
        self.transaction: Transaction | None = None

    def sender(self, to: Address) -> BlockingSender:
        name = self.received.reply_to if to["kind"] == "reply" else to["name"]
        assert name is not None, "the message has no reply-to"
        if name not in self.senders:
            options = None if to["kind"] == "reply" else Kind(to["kind"])
            self.senders[name] = self.connection.create_sender(name, options=options)
        return self.senders[name]

    def send(self, request: Request) -> None:
        letter = request["message"]
        text = letter["kind"] == "text"
        message = Message(
            letter["body"] if text else base64.b64decode(letter["body"]),
            inferred=not text,
            durable=True,
            priority=letter["priority"],
            ttl=letter.get("ttlMillis", 0) / 1000,
            correlation_id=letter.get("correlationId"),
            subject=letter.get("type"),
            reply_to=self.receiver.remote_source.address if letter.get("wantsReply") else None,
            properties={
                name: PARSERS[value["type"]](value["value"])
                for name, value in letter["properties"].items()
            },
        )
        sender = self.sender(request["address"])
        if self.transaction:
            delivery = self.transaction.send(cast(Sender, sender.link), message)
            self.connection.wait(lambda: delivery.settled)
        else:
            sender.send(message)

    def subscribe(self, request: Request) -> None:
        source = request["address"]
        if source["kind"] == "temporary":
            self.receiver = self.connection.create_receiver(None, credit=10, dynamic=True)
            return
        options: list[Any] = [Kind(source["kind"])]
        if "selector" in request:
            options.append(Selector(request["selector"]))
        if "durable" in request:
            options.append(DurableSubscription())
        self.receiver = self.connection.create_receiver(
            source["name"], credit=10, name=request.get("durable"), options=options
        )

    def receive(self, request: Request) -> Letter | None:
        try:
            self.received = message = self.receiver.receive(request["timeoutMillis"] / 1000)
        except Timeout:
            return None
        body = message.body
        properties: dict[str, object] = message.properties or {}
        if isinstance(body, bytes | memoryview):
            kind, body = "bytes", base64.b64encode(body).decode()
        else:
            kind = "text" if isinstance(body, str) else type(body).__name__
        return {
            "kind": kind,
            "body": str(body),
            "properties": {name: describe(v) for name, v in properties.items()},
            "correlationId": str(message.correlation_id or ""),
            "type": message.subject,
            "priority": message.priority,
            "redelivered": message.delivery_count > 0,
        }

    def take_delivery(self) -> Delivery:
        assert self.receiver.fetcher
        delivery: Delivery = self.receiver.fetcher.unsettled.pop()
        return delivery

    def flush(self) -> None:
        """The blocking API writes only while it waits."""
        assert self.connection.conn
        transport = self.connection.conn.transport
        self.connection.wait(lambda: not transport or transport.pending() <= 0)

    def ack(self, _: Request) -> None:
        delivery = self.take_delivery()
        if self.transaction:
            self.transaction.accept(delivery)
        else:
            delivery.update(Delivery.ACCEPTED)
            delivery.settle()
        self.flush()

    def nack(self, _: Request) -> None:
        delivery = self.take_delivery()
        delivery.local.failed = True
        delivery.update(Delivery.MODIFIED)
        delivery.settle()
        self.flush()

    def finish_step(self) -> None:
        self.connection.wait(lambda: bool(self.steps.failures))
        if failure := self.steps.failures.pop():
            raise RuntimeError(failure)
        self.flush()

    def begin(self, _: Request) -> None:
        assert self.connection.conn
        container = self.connection.container
        self.transaction = container.declare_transaction(self.connection.conn, self.steps)
        self.finish_step()

    def begin_distributed(self, request: Request) -> None:
        self.begin(request)  # opens the link to the coordinator
        assert self.transaction
        DistributedTransaction(self.transaction.txn_ctrl, self.steps)
        self.finish_step()

    def discharge(self, failed: bool) -> None:
        assert self.transaction
        self.transaction.discharge(failed)
        self.transaction = None
        self.finish_step()

    def commit(self, _: Request) -> None:
        self.discharge(failed=False)

    def rollback(self, _: Request) -> None:
        self.discharge(failed=True)

    def unsubscribe(self, _: Request) -> None:
        self.receiver.close()

    def close(self, _: Request) -> None:
        self.connection.close()


if __name__ == "__main__":
    serve(Party)
