"""Ranks short texts against a query. It needs no kernel, and none of the rest of the agent."""

from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._index import Hit, Index
from oxios.agent.retrieval.minilm import load_embedder

__all__ = ["Embedder", "Hit", "Index", "load_embedder"]
