"""What a sandbox needs in order to compute on the host's GPUs."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace

from oxios_sandbox import layout
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.spec import Spec

# No /dev/dri/card*, which drives the screen, and no nvidia-caps, which can repartition a card.
CARDS = ("/dev/nvidia[0-9]*", "/dev/dri/renderD*", "/dev/accel/accel*", "/dev/dxg")
CONTROLS = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/kfd")
# No card's folder on the PCI bus: root's user may map the card's memory through it.
DRIVER_FILES = (
    *("/sys/module/nvidia*", "/sys/module/amdgpu", "/sys/class/kfd", "/sys/devices/virtual/kfd"),
    *("/sys/devices/system/node", "/sys/devices/system/memory/block_size_bytes"),
    *("/etc/OpenCL/vendors", "/etc/vulkan", "/opt/rocm*", "/opt/amdgpu", "/opt/cuda"),
)
LIBRARY_FOLDERS = (
    *("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"),
    "/usr/local/nvidia/lib64",
)
# These must be of the same version as the host's driver, so no image can bring its own.
_LIBRARIES = ("libcuda*.so*", "libnvidia-*.so*", "libnvcuvid.so*", "libnvoptix.so*", "libdxcore.so")
_ASSET = "gpu"


def with_gpus(spec: Spec) -> Spec:
    if not (cards := _found(CARDS)):
        raise Unenforceable(
            "the token holds --gpu, and this host has no GPU",
            "install its driver, or give that up with --no-gpu",
        )
    files = dict.fromkeys(map(os.path.realpath, _found(DRIVER_FILES)))
    view = replace(spec.view, toolchains=(*spec.view.toolchains, *files))
    devices = (*spec.devices, *cards, *_found(CONTROLS))
    spec = replace(spec, view=view, devices=devices, writable_proc=True)
    return _with_driver(spec) if spec.has_image else spec


def _with_driver(spec: Spec) -> Spec:
    """Shows the host's libraries in an image, in a folder of their own."""
    libraries = _found(f"{folder}/{name}" for folder in LIBRARY_FOLDERS for name in _LIBRARIES)
    # The CUDA runtime is no part of the driver, and the image's own must win.
    shown = {f"lib/{os.path.basename(p)}": p for p in libraries if "libcudart" not in p}
    if program := shutil.which("nvidia-smi", path=f"{layout.PATH}:/usr/lib/wsl/lib"):
        shown["bin/nvidia-smi"] = program
    assets = ((f"{_ASSET}/{name}", os.path.realpath(path)) for name, path in shown.items())
    top, env = f"{layout.ASSETS}/{_ASSET}", dict(spec.env)
    env["LD_LIBRARY_PATH"] = f"{top}/lib:{env.get('LD_LIBRARY_PATH', '')}".removesuffix(":")
    env["PATH"] = f"{env.get('PATH', layout.PATH)}:{top}/bin"
    return replace(spec, assets=(*spec.assets, *assets), env=env)


def _found(patterns: Iterable[str]) -> list[str]:
    return [path for each in patterns for path in sorted(glob.glob(each)) if os.path.exists(path)]
