"""The ledger's store in SQLite: records, facts and originals."""

import json
import secrets
import sqlite3
import time
from collections.abc import Collection
from pathlib import Path

from ..pipeline.ledger import tombstones
from ..pipeline.ledger.records import Record
from ..pipeline.ledger.store import Batch, StoreError
from .database import IN_LIST, Database, Migration

MIGRATIONS = (
    Migration(
        (
            "INSERT INTO meta VALUES ('salt', randomblob(16))",
            """CREATE TABLE conversations (
                user TEXT, id TEXT, used_at REAL NOT NULL, PRIMARY KEY (user, id)
            ) WITHOUT ROWID""",
            """CREATE TABLE facts (
                user TEXT, name TEXT, conversation TEXT NOT NULL, value TEXT NOT NULL,
                written_at REAL NOT NULL, PRIMARY KEY (user, name)
            )""",
            "CREATE INDEX facts_by_conversation ON facts (conversation)",
            """CREATE TABLE records (
                user TEXT, conversation TEXT, key TEXT, value TEXT NOT NULL,
                PRIMARY KEY (user, conversation, key)
            )""",
            """CREATE TABLE originals (
                user TEXT, conversation TEXT, key TEXT, text BLOB NOT NULL,
                PRIMARY KEY (user, conversation, key)
            )""",
            "CREATE INDEX originals_by_key ON originals (key)",
        )
    ),
)
# Columns are named, so that these still work after a later version has added one.
_ADD_CONVERSATION = "REPLACE INTO conversations (user, id, used_at) VALUES (?, ?, ?)"
_ADD_FACT = "REPLACE INTO facts (user, name, conversation, value, written_at) VALUES (?,?,?,?,?)"
_ADD_RECORD = "INSERT OR IGNORE INTO records (user, conversation, key, value) VALUES (?,?,?,?)"
_ADD_ORIGINAL = "INSERT OR IGNORE INTO originals (user, conversation, key, text) VALUES (?,?,?,?)"
# Values are read as bytes, or one that is not UTF-8 would fail the whole query.
_VALUE = "CAST(value AS BLOB)"
_ALL_RECORDS = f"SELECT key, {_VALUE} FROM records WHERE user = ? AND conversation = ?"
_RECORDS = f"{_ALL_RECORDS} AND key {IN_LIST}"
_GONE = "gone"  # in the place of a conversation, for the facts that are tombstones
_TRIM_TOMBSTONES = """DELETE FROM facts WHERE rowid IN (
    SELECT rowid FROM facts WHERE conversation = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?
)"""


def _repair(db: sqlite3.Connection, incomplete: set[str]) -> None:
    """Notes that records may be lost. That note expires as they would have."""
    if incomplete - {"originals", "conversations"}:
        db.execute(
            _ADD_FACT, (tombstones.OWNER, tombstones.DAMAGE, "", tombstones.VALUE, time.time())
        )
    # Text whose conversation is not listed would never be evicted or purged.
    for table in ("records", "originals") if "conversations" in incomplete else ():
        db.execute(
            "INSERT OR IGNORE INTO conversations (user, id, used_at)"
            f" SELECT DISTINCT user, conversation, ? FROM {table}",
            (time.time(),),
        )


class SqliteLedger:
    def __init__(self, path: Path, mends: bool = False) -> None:
        self.database = Database(path, MIGRATIONS, mends, _repair)
        try:
            query = "SELECT value FROM meta WHERE name = 'salt'"
            self.salt: bytes = self.database.read(query)[0][0]
        except StoreError:
            if not self.database.problem:
                raise
            self.salt = secrets.token_bytes(16)  # the file is damaged, or there was no room

    @property
    def size(self) -> int:
        return self.database.size

    def facts(self, user: str, names: Collection[str]) -> dict[str, str]:
        query = f"SELECT name, {_VALUE} FROM facts WHERE user = ? AND name {IN_LIST}"
        rows = self.database.read(query, (user, json.dumps(list(names))))
        return {name: value.decode(errors="replace") for name, value in rows}

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]:
        rows = self.database.read(_RECORDS, (user, conversation, json.dumps(list(keys))))
        return {key: Record.parse(value) for key, value in rows}

    def commit(self, batch: Batch) -> dict[str, Record]:
        now, scope = time.time(), (batch.user, batch.conversation)
        records = [(*scope, key, record.stored) for key, record in batch.records.items()]
        originals = [
            (*scope, original.key, original.text.encode(errors="surrogatepass"))
            for original in batch.originals
        ]
        facts = [(batch.user, name, owner, value, now) for owner, name, value in batch.each_fact()]
        earlier = []
        with self.database.transaction() as db:
            if batch.conversation:
                db.execute(_ADD_CONVERSATION, (*scope, now))
            db.executemany(_ADD_FACT, facts)
            taken = [row[2] for row in records if not db.execute(_ADD_RECORD, row).rowcount]
            if taken:
                earlier = db.execute(_RECORDS, (*scope, json.dumps(taken))).fetchall()
            db.executemany(_ADD_ORIGINAL, originals)
        return {key: Record.parse(value) for key, value in earlier}

    def original(self, user: str | None, key_prefix: str) -> str | None:
        rows = self.database.read(
            "SELECT text FROM originals WHERE key >= ? AND key < ? AND user = coalesce(?, user)"
            " LIMIT 1",
            (key_prefix, key_prefix + "g", user),
        )
        return rows[0][0].decode(errors="surrogatepass") if rows else None

    def has_original(self, key_prefix: str) -> bool:
        query = "SELECT 1 FROM originals WHERE key >= ? AND key < ? LIMIT 1"
        return bool(self.database.read(query, (key_prefix, key_prefix + "g")))

    def conversations(self, user: str | None) -> list[tuple[str, str]]:
        query = "SELECT user, id FROM conversations WHERE user = coalesce(?, user)"
        return self.database.read(query, (user,))

    def evict_before(self, moment: float) -> None:
        query = "SELECT user, id FROM conversations WHERE used_at < ?"
        for user, conversation in self.database.read(query, (moment,)):
            self._delete(user, conversation)
        with self.database.transaction() as db:
            db.execute("DELETE FROM facts WHERE conversation = '' AND written_at < ?", (moment,))

    def evict_oldest(self) -> bool:
        rows = self.database.read("SELECT user, id FROM conversations ORDER BY used_at LIMIT 2")
        if len(rows) == 2:
            self._delete(*rows[0])
        return len(rows) == 2

    def purge(self, user: str | None, conversation: str | None) -> int:
        query = "SELECT user, id FROM conversations WHERE user = coalesce(?, user)"
        chosen = self.database.read(f"{query} AND id = coalesce(?, id)", (user, conversation))
        for scope in chosen:
            self._delete(scope[0], scope[1], tombstones.PURGED)
        if conversation is None:
            with self.database.transaction() as db:
                query = "DELETE FROM facts WHERE user = coalesce(?, user) AND conversation != ?"
                db.execute(query, (user, _GONE))
        return len(chosen)

    def tidy(self) -> None:
        self.database.tidy()

    def close(self) -> None:
        self.database.close()

    def _delete(self, user: str, conversation: str, tombstone: str = tombstones.VALUE) -> None:
        with self.database.transaction(is_bulk=True) as db:
            rows = db.execute(f"{_ALL_RECORDS} ORDER BY rowid", (user, conversation))
            for name in tombstones.left_by(user, {key: Record.parse(value) for key, value in rows}):
                db.execute(_ADD_FACT, (tombstones.OWNER, name, _GONE, tombstone, time.time()))
            db.execute(_TRIM_TOMBSTONES, (_GONE, tombstones.MAX_TOMBSTONES))
            for table in ("facts", "records", "originals"):
                query = f"DELETE FROM {table} WHERE user = ? AND conversation = ?"
                db.execute(query, (user, conversation))
            db.execute("DELETE FROM conversations WHERE user = ? AND id = ?", (user, conversation))
