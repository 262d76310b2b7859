"""Code that runs in the launcher and in each sandbox's init, never in the kernel process.

It is single-threaded, and imports little: every sandbox starts as a copy of the launcher, and
nothing can be imported once the host's files are gone.
"""
