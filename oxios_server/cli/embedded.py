"""The child process behind `oxios.local`: one line in, one line out, then serve until told."""

from __future__ import annotations

import json
import sys

from oxios_server.cli import startup


def main() -> None:
    startup.prepare()
    from oxios import OxiosError
    from oxios_server.cli.sessions import embedded
    from oxios_server.cli.tuning import tune_process

    tune_process()
    asked = json.loads(sys.stdin.readline())
    try:
        with embedded(
            asked["policy"], asked["terms"], asked["unmask"], home=asked["home"]
        ) as kernel:
            print(
                json.dumps({"address": kernel.address, "token": kernel.token.reveal()}), flush=True
            )
            sys.stdin.readline()
    except OxiosError as error:
        print(
            json.dumps({"reason": error.reason, "message": error.message, "remedy": error.remedy})
        )
    except OSError as error:
        print(json.dumps({"message": f"the embedded kernel did not start: {error}"}))


if __name__ == "__main__":
    main()
