"""The operator's embedder, behind helpers. The one that sees texts has no network."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from oxios.agent.retrieval import Embedder, minilm
from oxios.errors import Unavailable
from oxios_sandbox.helper import HelperSpec
from oxios_server.runtime.helper_channel import HelperFailed
from oxios_server.runtime.helpers import Helpers

_MODULE = f"{__package__}.embedding_helper"
_SECONDS, _DOWNLOAD_SECONDS = 120, 1800
_HUB_FOLDER = f"models--{minilm.REPOSITORY.replace('/', '--')}"
_HUB_VARIABLES = ("HF_ENDPOINT", "HF_TOKEN", "HF_HUB_")


def embedder(get_helpers: Callable[[], Helpers]) -> Embedder | None:
    """Raises if one is chosen and cannot be loaded."""
    if (folder := minilm.chosen_folder()) is None:
        return None
    # Only now, since the first use of helpers probes the host.
    helpers = get_helpers()
    if folder:
        folder = os.path.abspath(folder)
        read = [os.path.join(folder, name) for name in minilm.FILES]
    else:
        cache = _hub_cache()
        folder = str(cache / _HUB_FOLDER / "snapshots" / minilm.REVISION)
        if not all(os.path.exists(os.path.join(folder, name)) for name in minilm.FILES):
            _download(cache, helpers)
        # Not the files: they are links, which a download could aim at anything.
        read = [str(cache / _HUB_FOLDER), str(cache / "blobs")]
    # NumPy would otherwise take memory for a thread on each core.
    env = (("OPENBLAS_NUM_THREADS", "1"),)
    model = _Model(helpers, HelperSpec("embeddings", _MODULE, read=(*read,), env=env), folder)
    model.embed([])
    return Embedder(minilm.NAME, model.embed, model.reads)


@dataclass(frozen=True)
class _Model:
    _helpers: Helpers
    _spec: HelperSpec
    _folder: str

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        request = {"folder": self._folder, "texts": texts}
        with (
            self._helpers.call(self._spec, "embed", request, sharing="tree") as channel,
            channel.deadline(_SECONDS),
        ):
            vectors = [_vector((channel.receive() or {}).get("vector")) for _ in texts]
            channel.result()
        return vectors

    def reads(self, text: str) -> bool:
        request = {"folder": self._folder, "text": text}
        said = self._helpers.ask(self._spec, "reads", request, seconds=_SECONDS, sharing="tree")
        return said is True


def _vector(sent: object) -> list[float]:
    """It is stored, and one of another shape would spoil every later search of its space."""
    if not (
        isinstance(sent, list)
        and len(sent) == minilm.DIMENSIONS
        and all(isinstance(each, float) and -1 <= each <= 1 for each in sent)
    ):
        raise HelperFailed(f"the helper for embeddings sent no vector of {minilm.NAME}")
    return sent


def _hub_cache() -> Path:
    """Where huggingface_hub puts it, which only a helper may load."""
    get = os.environ.get
    home = get("HF_HOME") or f"{get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    named = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(named))).absolute()


def _download(cache: Path, helpers: Helpers) -> None:
    own = (str(cache / _HUB_FOLDER), str(cache / ".locks" / _HUB_FOLDER))
    try:
        for folder in own:
            os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Unavailable(
            f"cannot download MiniLM to {cache}: {error.strerror}",
            remedy="set HF_HUB_CACHE to a folder that the kernel can write",
        ) from None
    env = {name: value for name, value in os.environ.items() if name.startswith(_HUB_VARIABLES)}
    # The stored login and Xet's cache lie outside the model's folder.
    env |= {"HF_HUB_CACHE": str(cache), "HF_TOKEN_PATH": os.devnull, "HF_HUB_DISABLE_XET": "1"}
    spec = HelperSpec("downloading MiniLM", _MODULE, write=own, network=True, env=(*env.items(),))
    helpers.ask(spec, "download", {}, seconds=_DOWNLOAD_SECONDS)
