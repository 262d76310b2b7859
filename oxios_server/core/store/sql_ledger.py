"""The ledger, in the store's own database."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from typing import Any

from oxios_server.core.store.ledger import Bounds, Full, Row, Where
from oxios_server.core.store.sql import SqlStore

_FIELDS = ("kind", "id", "links", "body", "key", "open", "rank", "expires", "kernel", "deed")
_LAPSED = """(coalesce(expires <= :now, FALSE) OR EXISTS (
    SELECT 1 FROM json_each(ledger.links) CROSS JOIN revocations WHERE link = value))"""
_LIVE = f"(open = 1 AND NOT {_LAPSED})"
_SELECT = f"SELECT {', '.join(_FIELDS)}, position, revision, {_LAPSED} FROM ledger"
_ALL = 1 << 62
_TESTS = {
    "under": "instr(links, '\"' || :under || '\"') > 0",
    "tree": "tree = :tree",
    "key": "key = :key",
    "open": "open = :open",
    "lapsed": f"{_LAPSED} = (:lapsed = 1)",
    "before": "position < :before",
}


class SqlLedger:
    def __init__(self, store: SqlStore) -> None:
        self._store = store

    def put(self, row: Row, bounds: Bounds) -> None:
        values = {**vars(row), "links": json.dumps(row.links), "tree": row.links[0]}
        tree = "kind = :kind AND tree = :tree"
        with self._store._writing():
            self._run("DELETE FROM ledger WHERE kind = :kind AND id = :id", values)
            for scope, live, kept in (
                (f"{tree} AND key = :key", bounds.live_per_key, bounds.kept_per_key),
                (tree, bounds.live, bounds.kept),
            ):
                count = f"SELECT count(*) FROM ledger WHERE {scope} AND {_LIVE}"
                if row.open and live is not None and self._run(count, values)[0][0] >= live:
                    raise Full(per_key=scope != tree)
                if kept is not None:
                    self._forget(scope, {**values, "kept": kept})
            names = (*_FIELDS, "tree")
            marks = ", ".join(f":{name}" for name in names)
            self._run(f"INSERT INTO ledger ({', '.join(names)}) VALUES ({marks})", values)

    def get(self, kind: str, id: str) -> Row | None:
        rows = self._rows("kind = :kind AND id = :id", {"kind": kind, "id": id})
        return rows[0] if rows else None

    def find(self, kind: str, where: Where, limit: int) -> list[Row]:
        tests = [test for name, test in _TESTS.items() if getattr(where, name) is not None]
        order = "rank, position" if where.ranked else "position DESC"
        clauses = f"{' AND '.join(['kind = :kind', *tests])} ORDER BY {order} LIMIT :limit"
        limit = _ALL if limit < 0 else limit
        return self._rows(clauses, {**vars(where), "kind": kind, "limit": limit})

    def swap(self, row: Row, record: str = "") -> bool:
        with self._store._writing():
            changed = self._run(
                """UPDATE ledger SET body = :body, open = :open, rank = :rank,
                revision = revision + 1 WHERE position = :position AND revision = :revision
                RETURNING 1""",
                vars(row),
            )
            if changed and record:
                self._store._append(record)
        return bool(changed)

    def delete(self, kind: str, id: str) -> None:
        with self._store._writing():
            self._run(
                "DELETE FROM ledger WHERE kind = :kind AND id = :id", {"kind": kind, "id": id}
            )

    def _forget(self, scope: str, values: dict[str, Any]) -> None:
        """A row that a kernel is still winding up stays, so that its end can be written."""
        self._run(
            f"""DELETE FROM ledger WHERE position IN (SELECT position FROM ledger WHERE {scope}
            AND (open = 0 OR (kernel = '' AND {_LAPSED}))
            ORDER BY position DESC LIMIT {_ALL} OFFSET :kept)""",
            values,
        )

    def _rows(self, clauses: str, values: dict[str, Any]) -> list[Row]:
        with self._store._reading():
            rows = [Row(*found) for found in self._run(f"{_SELECT} WHERE {clauses}", values)]
        return [
            replace(
                r, links=tuple(json.loads(str(r.links))), open=bool(r.open), lapsed=bool(r.lapsed)
            )
            for r in rows
        ]

    def _run(self, query: str, values: dict[str, Any]) -> list[Any]:
        return self._store._db.execute(query, {**values, "now": time.time()}).fetchall()
