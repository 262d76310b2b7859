"""Confinement: runs a command under a frozen spec. Nothing here is public.

This file imports nothing, because every sandbox starts as a copy of a process that loads it.
"""
