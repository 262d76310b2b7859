"""A sandbox's port on this machine's loopback, with one call of ports.connect for each connection.

A stream that was cut ends in a reset on both sides, so that it cannot pass for whole.
"""

from collections.abc import Callable

from oxios.errors import OxiosError

OnError = Callable[[OxiosError], object]
CHUNK = 1 << 16
# Once the sandbox has ended, for a slow reader to take what its server had sent.
DELIVERY_SECONDS = 2
# Connections that the kernel has yet to answer. Each is a call, so a crowd must wait its turn here,
# or it would take all of the token's calls.
MOST_OPENING = 32
