"""The only way out of a sandbox: a proxy and port forwards.

- The kernel decides, resolves, records and dials. Only `proxy`, in a helper, reads the traffic.
- A name is looked up only if it is granted, and the address that was checked is the one dialled.
- Nothing is dialled before it is recorded.
- A guest holds placeholders. Real values exist only on the upstream side of a connection.
"""

from oxios_sandbox.egress.addresses import is_public
from oxios_sandbox.egress.engine import Egress
from oxios_sandbox.egress.rules import Caps, Event, Permit, Refusal, Requests, Rules, Secret
from oxios_sandbox.egress.scrub import Scrubber

__all__ = [
    "Caps",
    "Egress",
    "Event",
    "Permit",
    "Refusal",
    "Requests",
    "Rules",
    "Scrubber",
    "Secret",
    "is_public",
]
