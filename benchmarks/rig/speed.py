"""The rows that compare oxios with a peer."""

from rig import calls, peers, sampling
from rig.report import Table


def _others(workspace):
    floor = (calls.bare_grpc, f"{workspace}.sock", "/bin/true")
    return peers.libraries(workspace) | {"no sandbox, over gRPC": floor}


def latency(kernel, groups, rounds):
    """All the chosen groups are interleaved in one run."""
    workspace, parts = kernel.workspace, {}
    if "exec" in groups:
        parts["/bin/true"] = (
            "bubblewrap",
            _others(workspace),
            {
                "oxios, fresh sandbox": (calls.fresh, kernel),
                "oxios, fresh sandbox and new token": (calls.narrowed, kernel),
                "oxios, a grant with a host": (calls.with_a_host, kernel),
                "oxios, a dry run": (calls.dry_run, kernel),
                "oxios, a grant never seen before": (calls.unforeseen, kernel),
                "oxios, persistent sandbox": (calls.persistent, kernel),
            },
        )
    if "wasm" in groups:
        parts["Wasm hello world, beside /bin/true"] = (
            "bubblewrap",
            {"bubblewrap": (peers.bubblewrap, workspace)},
            {"oxios, cached module, fresh instance": (calls.wasm, kernel)},
        )
    if "python" in groups:
        parts["Starting Python"] = (
            "the host's python3 -c pass",
            {"the host's python3 -c pass": (peers.host_python,)},
            {"oxios, print(1) in Wasm": (calls.python, kernel)},
        )
    if "read" in groups:
        parts["A small call"] = (
            "an empty gRPC call",
            {"an empty gRPC call": (calls.bare_grpc, f"{workspace}.sock")},
            {"oxios, files.read with 8 links": (calls.read, kernel)},
        )
    subjects = {}
    for _, theirs, ours in parts.values():
        subjects |= theirs | ours
    samples = sampling.latencies(subjects, rounds)
    for title, (base, theirs, ours) in parts.items():
        yield Table.against(title, "ms", samples, base, [*theirs, *ours])


def throughput(kernel, rounds, seconds):
    subjects = _others(kernel.workspace) | {
        "oxios, fresh sandboxes": (calls.fresh, kernel),
        "oxios, persistent sandboxes": (calls.persistent, kernel),
    }
    samples = sampling.rates(subjects, rounds, seconds)
    title = f"/bin/true from {sampling.CLIENTS} clients"
    return Table.against(title, "calls/s", samples, "bubblewrap", subjects, tails=False)


def command_line(kernel, rounds):
    workspace = kernel.workspace
    embedded, served = "oxios run, embedded", "oxios run, with a running kernel"
    variables = {"OXIOS_ADDRESS": kernel.address, "OXIOS_TOKEN": kernel.token}
    subjects = {
        "sandbox-runtime": (peers.sandbox_runtime, workspace),
        embedded: (peers.oxios_run, workspace, {"OXIOS_HOME": f"{workspace}.home"}),
        served: (peers.oxios_run, workspace, variables),
    }
    samples = sampling.latencies(subjects, rounds)
    return Table.against("true, from the command line", "ms", samples, "sandbox-runtime", subjects)
