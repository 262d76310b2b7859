"""A quiet token's command, while another token calls as fast as it can from many threads."""

import itertools
import threading
import time

from rig import calls, heavy
from rig.client import Client, expect
from rig.report import Row, Table

IDLE = "an idle kernel"
# The threads, and whose tokens they use.
FLOODS = {
    "a sibling floods from 64 threads": (64, "sibling"),
    "from 200": (200, "sibling"),
    "from 200, with a new token for each call": (200, "children"),
    "from 400, past its limit on calls": (400, "sibling"),
    "another minted token floods from 200": (200, "stranger"),
}


def quiet(kernel):
    handle = calls.connect(kernel).narrow(label="quiet")
    return lambda: calls.check(handle.exec.run(argv=["/bin/true"]))


def flood(kernel, threads, kind):
    """Its action starts the flood, and the next one ends it and gives the calls a second."""
    import oxios

    token = kernel["other_token" if kind == "stranger" else "token"]
    handle, names = oxios.connect(kernel["address"], token).narrow(label="flood"), itertools.count()
    over, ends, failures, running = threading.Event(), [], [], []

    def repeat():
        while not over.is_set():
            own = handle.narrow(label=f"call {next(names)}") if kind == "children" else handle
            try:
                calls.check(own.exec.run(argv=["/bin/true"]))
                ends.append(time.monotonic())
            except oxios.Unavailable:
                pass  # It does not even pause when it is told to.
            except Exception as error:
                failures.append(error)
                return

    def action():
        if not running:
            over.clear()
            running.extend(threading.Thread(target=repeat, daemon=True) for _ in range(threads))
            for thread in running:
                thread.start()
            # By then the calls that all came at once have reached the kernel's queue.
            end = time.monotonic() + 60
            while len(ends) < threads and not failures and time.monotonic() < end:
                time.sleep(0.05)
            ends[:] = [time.monotonic()]
            return 0
        rate = (len(ends) - 1) / (time.monotonic() - ends[0])
        over.set()
        while running:
            running.pop().join()
        expect(failures, [])
        return rate

    return action


def _samples(client, seconds):
    end, samples = time.monotonic() + seconds, [client.sample()]
    while time.monotonic() < end:
        samples.append(client.sample())
    return samples


def _beside(kernel, jobs, seconds):
    """Samples by job, and what each job said at its end. Idle samples are taken in between."""
    samples, said = {IDLE: []}, {}
    with Client(quiet, kernel) as client:
        client.hear()
        _samples(client, seconds / 10)
        for name, job in jobs.items():
            with Client(*job) as other:
                other.hear()
                time.sleep(seconds / 10)
                samples[IDLE] += _samples(client, seconds / 5)
                other.sample()
                samples[name] = _samples(client, seconds)
                said[name] = other.sample()
    return samples, said


def floods(kernel, seconds):
    jobs = {name: (flood, kernel, *how) for name, how in FLOODS.items()}
    samples, rates = _beside(kernel, jobs, seconds)
    yield Table.against("A quiet token's /bin/true", "ms", samples, IDLE, samples)
    yield Table("The flood's own rate", [Row(*each, "calls/s") for each in rates.items()])


def heavy_calls(kernel, seconds):
    folder = heavy.prepare(kernel)
    jobs = {name: (heavy.repeated, kernel, folder, kind) for name, kind in heavy.KINDS.items()}
    samples, _ = _beside(kernel, jobs, seconds)
    return Table.against("A quiet /bin/true, beside one heavy call", "ms", samples, IDLE, samples)
