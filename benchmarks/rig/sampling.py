"""Takes samples of several subjects in turns, so that all meet the same machine."""

import random
import time
from contextlib import ExitStack

from rig import peers
from rig.client import Client, Failed

CLIENTS = 8


def _start(stack, subjects, each):
    """Clients by subject. A peer that cannot run has the reason in their place."""
    started = {}
    for name, (job, *arguments) in subjects.items():
        clients = [stack.enter_context(Client(job, *arguments)) for _ in range(each)]
        try:
            for client in clients:
                client.hear()
        except Failed as failure:
            if job.__module__ != peers.__name__ or job is peers.oxios_run:
                raise
            reason = str(failure).partition(": ")[2]
            started[name] = reason if reason == "not installed" else f"cannot run: {reason}"
        else:
            started[name] = clients
    return started


def _in_turns(subjects, each, rounds, measure):
    with ExitStack() as stack:
        started = _start(stack, subjects, each)
        samples = {name: [] for name, found in started.items() if not isinstance(found, str)}
        for _ in range(rounds):
            for name in random.sample(list(samples), len(samples)):
                samples[name].append(measure(started[name]))
    return started | samples


def latencies(subjects, rounds):
    """Milliseconds by subject. A subject is a job and its arguments."""
    warming = min(10, rounds // 10 + 1)
    found = _in_turns(subjects, 1, warming + rounds, lambda clients: clients[0].sample())
    return {name: each if isinstance(each, str) else each[warming:] for name, each in found.items()}


def rates(subjects, rounds, seconds):
    """Calls a second by subject, one figure for each round."""

    def measure(clients):
        # The last subject finishes clearing up. Then calls go uncounted for a while, which uses up
        # whatever a pool made while it was idle.
        time.sleep(seconds / 10)
        start = time.monotonic() + seconds / 5
        for client in clients:
            client.tell("sustain", start, start + seconds)
        return sum(client.hear() for client in clients) / seconds

    return _in_turns(subjects, CLIENTS, rounds, measure)
