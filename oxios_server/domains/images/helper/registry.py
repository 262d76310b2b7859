"""An image in a registry. Reading one takes three kinds of GET, and a login."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import httpx2
from pydantic import BaseModel

from oxios.errors import InvalidRequest, NotFound, PermissionDenied, Unavailable
from oxios_sandbox.egress.addresses import is_loopback
from oxios_sandbox.egress.trust import kernel_roots, verifying_context
from oxios_sandbox.wire import Message
from oxios_server.domains.http import usable_proxy
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper import manifests

_ACCEPT = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        *("oci.image.index.v1", "oci.image.manifest.v1"),
        *("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"),
    )
)
_MAX_REDIRECTS, _SILENCE_SECONDS = 5, 60


class _Token(BaseModel):
    token: str = ""
    access_token: str = ""


class Registry:
    def __init__(
        self, host: str, repository: str, reference: str, username: str, password: str
    ) -> None:
        self._host, self._repository, self._reference = host, repository, reference
        self._url = httpx2.URL(f"https://{host}/v2/{repository}/")
        self._local = is_loopback(self._url.host)
        secret = base64.b64encode(f"{username}:{password}".encode()).decode()
        self._basic = f"Basic {secret}" if username else ""
        self._authorization = ""
        with usable_proxy():
            self._client = httpx2.Client(
                verify=verifying_context(kernel_roots()),
                # A proxy's loopback is not ours.
                trust_env=not self._local,
                timeout=_SILENCE_SECONDS,
                headers={"Accept": f"{_ACCEPT}, */*", "Accept-Encoding": "identity"},
            )

    def describe(self) -> Message:
        if self._local and not self._speaks_tls():
            self._url = self._url.copy_with(scheme="http", port=self._url.port)
        data = self._fetch("manifests", self._reference)
        if ":" in self._reference and manifests.digest_of(data) != self._reference:
            raise InvalidRequest(f"what it has as {self._reference} does not have that digest")
        top = manifests.parsed(manifests.Manifest, data, "manifest")
        return manifests.resolve(top, self._fetch)

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self._get("blobs", digest) as response:
            yield from response.iter_raw()

    def _speaks_tls(self) -> bool:
        try:
            with self._client.stream("GET", self._url.join("/v2/")):
                return True
        except httpx2.HTTPError as error:
            return "CERTIFICATE" in str(error)

    def _fetch(self, kind: str, name: str) -> bytes:
        with self._get(kind, name) as response:
            return _body(response)

    @contextmanager
    def _get(self, kind: str, name: str) -> Iterator[httpx2.Response]:
        url = httpx2.URL(f"{self._url}{kind}/{name}")
        try:
            response = self._follow(url, self._authorization)
            # Also when a token has expired. Only the registry itself may ask for a login.
            if response.status_code == 401 and _origin(response.url) == _origin(url):
                response.close()
                self._log_in(response.headers.get("WWW-Authenticate", ""))
                response = self._follow(url, self._authorization)
            with closing(response):
                self._check(response, name)
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Its words could quote an address with a key in it.
            cause = "its certificate is not trusted" if "CERTIFICATE" in str(error) else ""
            raise Unavailable(
                f"the registry {self._host} cannot be read: {cause or type(error).__name__}"
            ) from None

    def _follow(self, url: httpx2.URL, authorization: str) -> httpx2.Response:
        """`authorization` goes to the first address's origin, and to no other."""
        origin = _origin(url)
        for _ in range(_MAX_REDIRECTS + 1):
            if is_loopback(url.host) and not self._local:
                raise InvalidRequest("the registry leads to this host's own loopback")
            if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.host)):
                raise InvalidRequest("the registry leads to an address that is not HTTPS")
            sent = authorization and _origin(url) == origin
            headers = {"Authorization": authorization} if sent else {}
            request = self._client.build_request("GET", url, headers=headers)
            response = self._client.send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            url = url.join(response.headers["Location"])
        raise Unavailable(f"the registry redirects more than {_MAX_REDIRECTS} times")

    def _log_in(self, challenge: str) -> None:
        if not challenge.lower().startswith("bearer "):
            self._authorization = self._basic
            return
        said = dict(re.findall(r'\b(realm|service)="([^"]*)"', challenge))
        asked = {"service": said.get("service", ""), "scope": f"repository:{self._repository}:pull"}
        realm = httpx2.URL(said.get("realm", "")).copy_merge_params(asked)
        with closing(self._follow(realm, self._basic)) as response:
            self._check(response, self._reference)
            given = manifests.parsed(_Token, _body(response), "login's answer")
        if not re.fullmatch("[!-~]+", token := given.token or given.access_token):
            raise Unavailable(f"the registry {self._host} gave no token")
        self._authorization = f"Bearer {token}"

    def _check(self, response: httpx2.Response, name: str) -> None:
        if response.status_code in (401, 403):
            raise PermissionDenied(
                f"the registry {self._host} refuses to show {self._repository}"
                f" with {'these' if self._basic else 'no'} credentials",
                remedy="check the name, and give --username and --password-stdin",
            )
        if response.status_code == 404:
            raise NotFound(f"the registry {self._host} has no {name} in {self._repository}")
        if response.status_code != 200:
            raise Unavailable(f"the registry {self._host} answers HTTP {response.status_code}")


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _body(response: httpx2.Response) -> bytes:
    data = bytearray()
    for part in response.iter_raw():
        data += part
        if len(data) > limits.JSON_BYTES:
            raise manifests.too_large("the registry's answer")
    return bytes(data)
