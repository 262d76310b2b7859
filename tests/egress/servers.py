"""Real HTTP servers on loopback. Each logs how it read a request: [method, path, raw target]."""

import contextlib
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import eventually

READERS = Path(__file__).parent / "readers"
NGINX = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  log_format reading escape=json '["$request_method", "$uri", "$request_uri"]';
  map $status $understood {{ 400 0; 405 0; 501 0; 505 0; default 1; }}
  access_log {log} reading if=$understood;
  server {{ listen 127.0.0.1:{port}; location / {{ {action}; }} }}
}}
"""
APACHE = """
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
ServerName localhost
Listen 127.0.0.1:{port}
User nobody
Group nogroup
PidFile {folder}/pid
ErrorLog {folder}/errors
DocumentRoot {folder}
AllowEncodedSlashes On
CustomLog {log} '["%m", "%U", "%r"]' "expr=%{{REQUEST_STATUS}} != 400"
"""


def _program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"needs {name}"
    )


def _command(stack, name, folder, port, log):
    settings, places = folder / "settings", {"folder": folder, "port": port, "log": log}
    match name.split():
        case ["nginx", *behind]:
            action = "return 204"
            if behind:
                # With $uri it passes the path on decoded, and the next server decodes it again.
                (inner := folder / "inner").mkdir()
                action = f"proxy_pass http://127.0.0.1:{start(stack, behind[1], inner, log)}$uri"
            settings.write_text(NGINX.format(**places, action=action))
            return [_program("nginx"), "-e", folder / "errors", "-c", settings]
        case ["apache"]:
            settings.write_text(APACHE.format(**places))
            return [_program("apache2"), "-X", "-d", folder, "-f", settings]
        case ["node"]:
            return [_program("node"), READERS / "reader.js", port, log]
        case ["go"]:
            build = [_program("go"), "build", "-o", folder / "reader", READERS / "reader.go"]
            subprocess.run(build, check=True)
            return [folder / "reader", port, log]
        case ["tomcat"]:
            jars = glob.glob("/usr/share/java/tomcat10-embed-core.jar") or pytest.skip(
                "needs Tomcat"
            )
            jars += glob.glob("/usr/share/java/tomcat10-annotations-api.jar")
            return [_program("java"), "-cp", ":".join(jars), READERS / "Reader.java", port, log]
    return [sys.executable, READERS / "reader.py", name, port, log]


def start(stack, name, folder, log):
    """Returns its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log.touch()
    argv = [*map(str, _command(stack, name, folder, port, log))]
    said = stack.enter_context((folder / "output").open("w"))
    process = stack.enter_context(subprocess.Popen(argv, cwd=folder, stdout=said, stderr=said))
    stack.callback(process.kill)

    def listening():
        assert process.poll() is None, (folder / "output").read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    eventually(listening, 60)
    return port


def readings(log):
    # Apache writes \xNN and \v, which JSON lacks.
    lines = log.read_bytes().decode("latin-1").replace("\\\\", "\\u005c").split("\n")[:-1]
    return [json.loads(line.replace("\\x", "\\u00").replace("\\v", "\\u000b")) for line in lines]
