"""Keeps the root keys of all nodes alike.

The database has a row for each key that has been current. It holds a proof that only that key can
make, and the key ring encrypted under the key before. So a node that has any of them can follow the
rotations since, and the database alone gives away none.
"""

from __future__ import annotations

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from oxios.errors import Conflict, Unavailable
from oxios_server.cluster.postgres.connections import Session
from oxios_server.cluster.postgres.schema import STORE_LOCK
from oxios_server.core.key_ring import Ring
from oxios_server.core.keys import Keys
from oxios_server.core.store.connection import Connection

_ADD = "INSERT INTO root_keys VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_FORMAT = b"\1"
_NONCE_BYTES = 12


def _derived(ring: Ring, purpose: bytes) -> bytes:
    return hmac.digest(ring.secrets[ring.current], b"oxios nodes\0" + purpose, "sha256")


def _proof(ring: Ring) -> str:
    return _derived(ring, b"proof").hex()


def check(db: Connection, keys: Keys) -> None:
    """The first node's key becomes the deployment's. Raises Conflict for any other."""
    ring = keys.ring
    if _is_behind(db, ring):
        db.execute("DELETE FROM root_keys")
    db.execute(_ADD, ("", ring.current, _proof(ring), b""))
    if not _knows(db, ring):
        raise Conflict(
            "cannot join: this home's root key is not that of the nodes that use the database",
            remedy=f"copy keys.json from one of them to {keys.path}",
        )


def keep_up(db: Session, keys: Keys) -> None:
    """For a running node, whose database may have been restored from before a rotation.

    If it went on regardless, a node with the older key could join, and no rotation would reach it.
    """
    follow(db, keys)
    if not _knows(db, keys.ring):
        with db.transaction(STORE_LOCK, sync=True):
            check(db, keys)


def _knows(db: Connection, ring: Ring) -> bool:
    query = "SELECT 1 FROM root_keys WHERE key = ? AND proof = ?"
    return bool(db.execute(query, (ring.current, _proof(ring))).fetchall())


def _is_behind(db: Connection, ring: Ring) -> bool:
    """Whether it was restored from before a rotation. Its keys must then not come back."""
    latest = db.execute(
        """SELECT key FROM root_keys WHERE key NOT IN (SELECT previous FROM root_keys)
        AND NOT EXISTS (SELECT FROM nodes WHERE expires > clock_timestamp())"""
    ).fetchone()
    return bool(latest) and latest[0] in ring.ends


def follow(db: Connection, keys: Keys) -> None:
    """Takes up the rotations that other nodes have made."""
    query = "SELECT sealed FROM root_keys WHERE previous = ?"
    while row := db.execute(query, ((ring := keys.ring).current,)).fetchone():
        nonce, sealed = row[0][1 : 1 + _NONCE_BYTES], row[0][1 + _NONCE_BYTES :]
        try:
            following = AESGCM(_derived(ring, b"seal")).decrypt(nonce, sealed, row[0][:1])
        except (InvalidTag, ValueError):
            raise Unavailable(
                "the next root key in the database cannot be decrypted",
                remedy="copy keys.json from the node that rotated it",
            ) from None
        keys.adopt(ring.current, following)


def publish(session: Session, old: Ring, new: Ring) -> None:
    nonce = os.urandom(_NONCE_BYTES)
    sealed = _FORMAT + nonce + AESGCM(_derived(old, b"seal")).encrypt(nonce, new.encode(), _FORMAT)
    with session.writing(STORE_LOCK, sync=True) as db:
        if not db.execute(_ADD, (old.current, new.current, _proof(new), sealed)).rowcount:
            raise Conflict("another node has just rotated the key")
