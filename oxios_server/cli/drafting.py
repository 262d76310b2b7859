"""The child process behind `Kernel.mint`: a policy and terms in, a first link out."""

from __future__ import annotations

import json
import sys

from oxios import OxiosError
from oxios_server.cli.setup.surroundings import link_to_mint


def main() -> None:
    try:
        reply = {"grant": link_to_mint(**json.load(sys.stdin)).SerializeToString().hex()}
    except OxiosError as error:
        reply = {"reason": error.reason, "message": error.message, "remedy": error.remedy}
    except OSError as error:
        reply = {"message": f"the grant could not be worked out: {error}"}
    print(json.dumps(reply))


if __name__ == "__main__":
    main()
