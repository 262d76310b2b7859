"""Agents that the kernel runs."""
