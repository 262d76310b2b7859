"""Confinement: runs a command under a frozen spec. Nothing here is public.

This file imports nothing, because the launcher loads it and every sandbox is a copy of the launcher.
"""
