"""The ledger's store in Redis or Valkey, which replicas share.

With C standing for `USER:CONVERSATION`, the keys under `thinwire:` are:

    used, sizes          each C's last use (a sorted set) and bytes (a hash)
    records:C            a hash of records, by key
    originals:C          a hash of texts, by key
    holders:ID           a set of `C:KEY`, for finding an original by its recall id
    fact:USER:NAME       `CONVERSATION:VALUE`; one that stands alone expires by itself
    facts:C              a set of the names of the conversation's facts
    gone                 the keys of the facts that are tombstones, by time (a sorted set)

A user's name may hold colons, and a conversation's id and a key hold none, so keys are split from
the right.
"""

import time
from collections.abc import Collection

from ..pipeline.ledger import tombstones
from ..pipeline.ledger.records import RECALL_ID_LENGTH, Record
from ..pipeline.ledger.store import Batch
from .redis_link import PREFIX, RedisLink

_USED, _SIZES = f"{PREFIX}:used", f"{PREFIX}:sizes"
_GONE = f"{PREFIX}:gone"
_ROW_OVERHEAD = 100


class RedisLedger:
    def __init__(self, link: RedisLink, max_age: float) -> None:
        self._link = link
        self._max_age = max(1, round(max_age))

    @property
    def salt(self) -> bytes:
        return self._link.salt

    @property
    def size(self) -> int:
        with self._link.client() as client:
            return sum(map(int, client.hvals(_SIZES)))

    def facts(self, user: str, names: Collection[str]) -> dict[str, str]:
        with self._link.client() as client:
            values = client.mget([_fact(user, name) for name in names]) if names else []
        found = zip(names, values, strict=True)
        return {name: v.partition(b":")[2].decode(errors="replace") for name, v in found if v}

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]:
        with self._link.client() as client:
            values = client.hmget(f"{PREFIX}:records:{user}:{conversation}", *keys) if keys else []
        return _parsed(keys, values)

    def commit(self, batch: Batch) -> dict[str, Record]:
        scope, size = f"{batch.user}:{batch.conversation}", 0
        with self._link.client() as client, client.pipeline() as atomic:
            if batch.records:
                atomic.hmget(f"{PREFIX}:records:{scope}", *batch.records)
            for key, record in batch.records.items():
                atomic.hsetnx(f"{PREFIX}:records:{scope}", key, stored := record.stored)
                size += len(stored) + _ROW_OVERHEAD
            for original in batch.originals:
                text = original.text.encode(errors="surrogatepass")
                atomic.hsetnx(f"{PREFIX}:originals:{scope}", original.key, text)
                atomic.sadd(_holders(original.key), f"{scope}:{original.key}")
                size += len(text) + _ROW_OVERHEAD
            for conversation, name, value in batch.each_fact():
                lifetime = None if conversation else self._max_age
                atomic.set(_fact(batch.user, name), f"{conversation}:{value}", ex=lifetime)
                size += len(value) + _ROW_OVERHEAD if conversation else 0
            if batch.conversation:
                if batch.facts:
                    atomic.sadd(f"{PREFIX}:facts:{scope}", *batch.facts)
                atomic.zadd(_USED, {scope: time.time()}).hincrby(_SIZES, scope, size)
            answers = atomic.execute()
        return _parsed(batch.records, answers[0]) if batch.records else {}

    def original(self, user: str | None, key_prefix: str) -> str | None:
        with self._link.client() as client:
            sets = [_holders(key_prefix)]
            if len(key_prefix) < RECALL_ID_LENGTH and key_prefix.isalnum():  # as a person typed it
                sets = list(client.scan_iter(f"{sets[0]}*", count=5000))
            for holder in sorted(client.sunion(sets) if sets else ()):
                owner, conversation, key = holder.decode().rsplit(":", 2)
                if user in (None, owner) and key.startswith(key_prefix):
                    text = client.hget(f"{PREFIX}:originals:{owner}:{conversation}", key)
                    if text is not None:
                        return str(text.decode(errors="surrogatepass"))
        return None

    def has_original(self, key_prefix: str) -> bool:
        with self._link.client() as client:
            return bool(client.exists(_holders(key_prefix)))

    def conversations(self, user: str | None) -> list[tuple[str, str]]:
        with self._link.client() as client:
            scopes = (scope.decode().rsplit(":", 1) for scope in client.zrange(_USED, 0, -1))
        return [(owner, conversation) for owner, conversation in scopes if user in (None, owner)]

    def evict_before(self, moment: float) -> None:
        with self._link.client() as client:
            scopes = client.zrangebyscore(_USED, "-inf", f"({moment}")
        for scope in scopes:
            self._delete(scope.decode())

    def evict_oldest(self) -> bool:
        with self._link.client() as client:
            scopes = client.zrange(_USED, 0, 1)
        if len(scopes) == 2:
            self._delete(scopes[0].decode())
        return len(scopes) == 2

    def purge(self, user: str | None, conversation: str | None) -> int:
        with self._link.client() as client:
            scopes = [scope.decode().rsplit(":", 1) for scope in client.zrange(_USED, 0, -1)]
            chosen = [(u, c) for u, c in scopes if user in (None, u) and conversation in (None, c)]
            for scope in chosen:
                self._delete(":".join(scope), tombstones.PURGED)
            if conversation is None:
                own = f"{PREFIX}:fact:" if user is None else _fact(user, "")
                # The facts of `org:42` start as those of `org` do.
                longer = {u for u, _ in scopes if user is not None and u.startswith(f"{user}:")}
                spared = [_fact(name, "") for name in longer]
                others = tuple(
                    map(str.encode, [*spared, _fact(tombstones.OWNER, tombstones.PREFIX)])
                )
                for key in client.scan_iter(f"{PREFIX}:fact:*", count=1000):
                    if key.startswith(own.encode()) and not key.startswith(others):
                        client.delete(key)
        return len(chosen)

    def tidy(self) -> None:
        self._link.introduce()  # the server may have come back empty

    def close(self) -> None:
        self._link.close()

    def _delete(self, scope: str, tombstone: str = tombstones.VALUE) -> None:
        user, conversation = scope.rsplit(":", 1)
        with self._link.client() as client, client.pipeline() as atomic:
            facts = [_fact(user, n.decode()) for n in client.smembers(f"{PREFIX}:facts:{scope}")]
            # A later conversation may have taken a name over.
            for key, value in zip(facts, client.mget(facts) if facts else [], strict=True):
                if value and value.startswith(f"{conversation}:".encode()):
                    atomic.delete(key)
            for key in map(bytes.decode, client.hkeys(f"{PREFIX}:originals:{scope}")):
                atomic.srem(_holders(key), f"{scope}:{key}")
            atomic.delete(
                *(f"{PREFIX}:{kind}:{scope}" for kind in ("records", "originals", "facts"))
            )
            atomic.zrem(_USED, scope).hdel(_SIZES, scope)
            stored = client.hgetall(f"{PREFIX}:records:{scope}")
            records = {key.decode(): Record.parse(value) for key, value in stored.items()}
            for name in tombstones.left_by(user, records):
                key = _fact(tombstones.OWNER, name)
                atomic.set(key, f":{tombstone}").zadd(_GONE, {key: time.time()})
            atomic.execute()
            if surplus := client.zrange(_GONE, 0, -tombstones.MAX_TOMBSTONES - 1):
                atomic.delete(*surplus).zrem(_GONE, *surplus).execute()


def _fact(user: str, name: str) -> str:
    return f"{PREFIX}:fact:{user}:{name}"


def _holders(key: str) -> str:
    return f"{PREFIX}:holders:{key[:RECALL_ID_LENGTH]}"


def _parsed(keys: Collection[str], values: list[bytes | None]) -> dict[str, Record]:
    pairs = zip(keys, values, strict=True)
    return {key: Record.parse(value) for key, value in pairs if value is not None}
