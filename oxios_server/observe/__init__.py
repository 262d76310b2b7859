"""Metrics, probes and traces. None is loaded unless the configuration asks for it."""
