"""The credentials that `docker login` has saved for a registry."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from pathlib import Path

from oxios.errors import InvalidRequest
from oxios_server.cli.output import complain

_SECONDS = 60


def find(host: str) -> tuple[str, str]:
    """The user and the password, or empty texts."""
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    try:
        config = json.loads(path.read_bytes())
        # A key may be a whole address.
        keys = {key.split("://")[-1].split("/")[0]: key for key in config.get("auths", {})}
        saved = config["auths"][keys[host]] if host in keys else {}
        helper = config.get("credHelpers", {}).get(host)
        if helper := helper or (
            host in keys and not saved.get("auth") and config.get("credsStore")
        ):
            return _from_helper(f"docker-credential-{helper}", keys.get(host, host))
        user, _, password = base64.b64decode(saved.get("auth", "")).decode().partition(":")
        return user or saved.get("username", ""), password or saved.get("password", "")
    except FileNotFoundError:
        return "", ""
    except (ValueError, TypeError, AttributeError):
        raise InvalidRequest(
            f"{path} is not as Docker writes it", remedy="give --username and --password-stdin"
        ) from None


def _from_helper(program: str, key: str) -> tuple[str, str]:
    try:
        output = subprocess.check_output(
            [program, "get"], input=key.encode(), stderr=subprocess.DEVNULL, timeout=_SECONDS
        )
        found = json.loads(output)
        return found["Username"], found["Secret"]
    except (OSError, ValueError, KeyError, subprocess.SubprocessError):
        complain(f"warning: {program} gave no credentials for {key}")
        return "", ""
