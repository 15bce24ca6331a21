"""A connection to Redis or Valkey that fails fast while the server is away."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..pipeline.ledger.store import StoreError
from .contract import NewerSchema

PREFIX = "thinwire"
FORMAT = 1
_READABLE_FROM = 1  # the oldest format whose code can share a store with this one
_TIMEOUT_SECONDS = 1.0
_PAUSE_SECONDS = 2.0


class RedisLink:
    def __init__(self, url: str) -> None:
        try:
            # Any: redis-py's annotations cover its blocking and its async client at once.
            self._client: Any = redis.Redis.from_url(
                url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
            )
        except ValueError as error:
            raise StoreError("Redis: the URL is not valid") from error
        self._silent_until = 0.0
        self.salt = secrets.token_bytes(16)
        self.introduce()

    def introduce(self) -> None:
        """Notes the format, unless it is there already, and checks that we can read it."""
        ours = {"version": FORMAT, "readable_from": _READABLE_FROM, "salt": self.salt}
        with self.client() as client, client.pipeline() as batch:
            for name, value in ours.items():
                batch.hsetnx(f"{PREFIX}:meta", name, value)
            needed, self.salt = batch.hmget(f"{PREFIX}:meta", "readable_from", "salt").execute()[-1]
        if int(needed) > FORMAT:
            raise NewerSchema("Redis", int(needed), FORMAT)

    @contextmanager
    def client(self) -> Iterator[Any]:
        if time.monotonic() < self._silent_until:
            raise StoreError("Redis: it did not answer a moment ago")
        try:
            yield self._client
        except redis.RedisError as error:
            # A refusal is instant, but every request would wait out a timeout.
            if isinstance(error, redis.TimeoutError):
                self._silent_until = time.monotonic() + _PAUSE_SECONDS
            # A failed command's message can quote the command, and so tool output.
            is_safe = isinstance(error, redis.ConnectionError | redis.TimeoutError)
            raise StoreError(f"Redis: {error if is_safe else type(error).__name__}") from error

    def close(self) -> None:
        self._client.close()
