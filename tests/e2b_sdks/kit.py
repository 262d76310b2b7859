"""`oxios e2b` in a process of its own."""

import http.client
import json
import os
import re
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from harness import OXIOS, eventually


class Endpoint:
    """With no `address`, it embeds a kernel."""

    def __init__(self, home, address="", *flags, port=0):
        self.log = Path(home).parent / f"e2b-{uuid.uuid4().hex}"
        named = {"OXIOS_ADDRESS": address} if address else {}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*OXIOS, "e2b", "--port", str(port), *map(str, flags)],
                env={**os.environ, "OXIOS_HOME": str(home), **named},
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
        eventually(lambda: "\n" in self.log.read_text() or self.process.poll() is not None, 60)
        found = re.search(r"https?://\S+", self.log.read_text())
        assert found, self.log.read_text()
        self.url, self.port = found[0], urlsplit(found[0]).port
        self.options = {"api_url": self.url, "sandbox_url": self.url}
        self.variables = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}
        self.variables |= {"E2B_DOMAIN": "localhost", "DO_NOT_TRACK": "1"}

    def ask(self, method, target, body=None, **headers):
        """The status and the body. `target` may be one of this endpoint's URLs."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            connection.request(method, target.removeprefix(self.url), data, named)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(60)


def out(box, line, **options):
    return box.commands.run(line, **options).stdout.strip()
