"""What the conformance suite runs as its client: the gateway, pointed at the suite's server."""

import os
import sys

import oxios
from oxios_server.core.home import Home
from oxios_server.domains.mcp.config import Configuration

name, url = sys.argv[1:]
entry = {"url": url.replace("localhost", "127.0.0.1")}
Configuration(Home(os.environ["OXIOS_HOME"])).add(name, entry, replace=True)
with oxios.connect() as kernel:
    for tool in kernel.mcp.list(server=name).tools:
        kernel.mcp.call(tool=tool.name, arguments={"a": 2, "b": 3})
