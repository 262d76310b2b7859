"""Ranks short texts against a query. It needs no kernel, and none of the rest of the agent."""

from oxios.agent.retrieval._embedder import Embedder, load_embedder
from oxios.agent.retrieval._index import Hit, Index

__all__ = ["Embedder", "Hit", "Index", "load_embedder"]
