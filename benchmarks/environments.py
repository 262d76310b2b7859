"""What images and forks cost, as ratios to bubblewrap, crun and a plain chroot on the same root.

    mmdebstrap --variant=apt --include=gcc,libc6-dev,make stable root.tar
    python benchmarks/environments.py root.tar

The subjects take turns, and each figure is a median.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import tarfile
import time
from pathlib import Path

import psutil
from rig import kernels
from rig.options import positive

import oxios

# Sixty files that each include a dozen headers.
PROJECT = r"""mkdir -p /src && cd /src && for n in $(seq 60); do
for h in stdio stdlib string math time signal pthread wchar regex netdb dirent complex; do
echo "#include <$h.h>"; done > f$n.c
for k in $(seq 40); do
echo "double f${n}_$k(double x) { for (int i = 0; i < $k; i++) x = sin(x) * i; return x; }"
done >> f$n.c; done
echo 'int main(void) { return 0; }' > main.c
printf 'CFLAGS=-O2\nLDLIBS=-lm\nmain: $(patsubst %%.c,%%.o,$(wildcard *.c))\n' > Makefile"""
BUILD = "cd /src && rm -f *.o main && make -s -j2"


def medians(subjects, rounds, warming=3):
    """A subject may return what clears up after it, which is not timed."""
    samples = {name: [] for name in subjects}
    for _ in range(warming + rounds):
        for name in random.sample(list(subjects), len(subjects)):
            start = time.perf_counter()
            after = subjects[name]()
            samples[name].append(time.perf_counter() - start)
            if callable(after):
                after()
            time.sleep(0.03)
    return {name: statistics.median(each[warming:]) * 1000 for name, each in samples.items()}


def table(title, times, peer):
    print(f"\n| {title} | ms | To {peer} |\n|---|--:|--:|")
    for name, value in times.items():
        print(f"| {name} | {value:,.1f} | {value / times[peer]:.2f}× |")


def run(kernel, box, line):
    result = kernel.exec.run(shell=line, sandbox_id=box, timeout_seconds=900)
    assert result.exit_code == 0, result


def snapshot(kernel, line):
    box = kernel.sandboxes.create(image="root", root=True).id
    run(kernel, box, line)
    saved = kernel.sandboxes.snapshot(id=box)
    kernel.sandboxes.close(id=box)
    return saved


def starting(kernel, **start):
    def once():
        box = kernel.sandboxes.create(root=True, **start).id
        assert kernel.exec.run(argv=["true"], sandbox_id=box).exit_code == 0
        return lambda: kernel.sandboxes.close(id=box)

    return once


def outside(*command):
    return lambda: subprocess.run(command, check=True, capture_output=True).returncode


def crun(root):
    """None if it cannot run here."""
    if not shutil.which("crun"):
        return None
    subprocess.run(["crun", "spec", "--rootless"], cwd=root.parent, check=True)
    settings = json.loads((file := root.parent / "config.json").read_text())
    settings["process"] |= {"args": ["true"], "terminal": False}
    settings["root"]["path"] = str(root)
    file.write_text(json.dumps(settings))
    options = ("--root", root.parent / "crun", "--cgroup-manager=disabled")
    once = outside("crun", *options, "run", "--bundle", root.parent, "bench")
    try:
        once()
    except subprocess.CalledProcessError as error:
        print(f"crun cannot run here: {error.stderr.decode().strip()}")
        return None
    return once


def memory(pid):
    """The proportional set sizes of the kernel and all beneath it, and what Linux holds itself."""
    kernel = psutil.Process(pid)
    own = sum(each.memory_full_info().pss for each in (kernel, *kernel.children(recursive=True)))
    facts = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    held = ("SUnreclaim:", "PageTables:", "KernelStack:", "Percpu:")
    return own, sum(int(facts[name]) << 10 for name in held)


def idle_forks(kernel, pid, saved, count):
    before = memory(pid)
    boxes = [kernel.sandboxes.create(snapshot=saved, root=True).id for _ in range(count)]
    for box in boxes:
        run(kernel, box, "true")
    time.sleep(3)
    own, linux = ((now - then) / count / 1e6 for now, then in zip(memory(pid), before, strict=True))
    busy = psutil.Process(pid).cpu_percent(5)
    print(f"\n{count} idle forks: {own + linux:.1f} MB each, of which Linux holds {linux:.1f} MB.")
    print(f"The kernel uses {busy:.0f}% of a core to watch them.")
    for box in boxes:
        kernel.sandboxes.close(id=box)


def main(arguments, folder):
    (root := folder / "bundle/root").mkdir(parents=True)
    unpack = ["tar", "-xf", arguments.source, "-C", root, "--no-same-owner", "--exclude=./dev/*"]
    subprocess.run(unpack, check=True)
    with tarfile.open(arguments.source) as tar:
        size = sum(member.size for member in tar)
    (folder / "home").mkdir(0o700)
    caps = f"max_sandboxes = {arguments.forks + 9}\nmax_sandboxes_per_tree = {arguments.forks + 9}"
    (folder / "home/resources.toml").write_text(caps)
    with kernels.serving(folder) as served, oxios.connect_owner(served.home) as owner:
        list(owner.images.load(source=str(arguments.source), name="root"))
        terms = {"images": ["*"], "root": True, "allow": ["images:write"]}
        kernel = owner.mint(workspace=served.workspace, **terms).narrow(read=[])
        copies = "mkdir /c && for n in $(seq {}); do cp -a /usr /c/$n; done"
        small, large = (snapshot(kernel, copies.format(count)) for count in (1, 10))
        kernel.snapshots.save(id=large.id, name="large")

        inside = ("--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
        subjects = {
            "bubblewrap": outside("bwrap", "--unshare-all", "--uid", "0", *inside, "true"),
            "crun": crun(root),
            f"An image of {size / 1e6:.0f} MB": starting(kernel, image="root"),
            f"An image of {(size + large.size_bytes) / 1e6:.0f} MB": starting(
                kernel, image="large"
            ),
            **{
                f"A fork of {each.size_bytes / 1e6:.0f} MB": starting(kernel, snapshot=each.id)
                for each in (small, large)
            },
        }
        subjects = {name: subject for name, subject in subjects.items() if subject}
        table("Create, and run `true`", medians(subjects, arguments.rounds), "bubblewrap")

        chroot = ("chroot", root, "sh", "-c")
        chroot = chroot if os.geteuid() == 0 else ("unshare", "--map-root-user", *chroot)
        outside(*chroot, PROJECT)()
        run(kernel, box := kernel.sandboxes.create(image="root", root=True).id, PROJECT)
        builds = {"a chroot": outside(*chroot, BUILD), "An image": lambda: run(kernel, box, BUILD)}
        table("Compile 60 C files", medians(builds, max(arguments.rounds // 15, 1), 1), "a chroot")

        idle_forks(kernel, served.pid, small.id, arguments.forks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", type=lambda path: Path(path).resolve(), help="with gcc and make")
    parser.add_argument("--rounds", type=positive(int), default=100)
    parser.add_argument("--forks", type=positive(int), default=500)
    with kernels.scratch() as scratch:
        main(parser.parse_args(), scratch)
