"""Kernels that share a PostgreSQL database."""
