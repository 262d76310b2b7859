"""Volumes, images, root and disk: narrowing, helpers and `policy diff` against the reference."""

from math import inf

from hypothesis import given, settings

import strategies
from model import reference
from oxios._shared.terms import restriction
from oxios._shared.token import write_caveat
from oxios_policies import decide
from oxios_policies.diff import gains
from oxios_policies.grant import effective, first, narrow
from oxios_policies.helper import helper_grant
from oxios_policies.patterns import within
from oxios_server.core.caller import Caller
from oxios_server.core.store import Link
from oxios_server.domains.programs.manifest import About, Capabilities, Manifest
from oxios_server.runtime.disk.usage import bounds_of

IMAGES = ("debian", "alpine", "other")


def parts(text):
    return tuple(filter(None, text.split("/")))


NAMES, PATHS = [*map(parts, strategies.VOLUMES)], [*map(parts, strategies.VOLUME_PATHS)]


def modelled(chain):
    links = []
    for terms in chain:
        said = {**terms, **({"volume": parts(terms["volume"])} if "volume" in terms else {})}
        if "read" in terms or "write" in terms:
            said["paths"] = [[*map(parts, terms.get(right, ()))] for right in ("read", "write")]
        links.append(reference.Link(said, 0))
    return reference.Token(0, tuple(links))


def expected(token):
    rights = ("read", "write")
    return {
        *((right, *at) for right in rights for at in reference.files(token, right, PATHS, NAMES)),
        *(("volume", name) for name in reference.volumes(token, NAMES)),
        *(("image", name) for name in IMAGES if reference.has_image(token, name)),
        *[("root",)] * reference.has_root(token),
    }


def allowed(grant):
    held = [parts(name) for name in strategies.VOLUMES if not decide.volume(grant, name)]
    found = {("volume", name) for name in held}
    for path in strategies.VOLUME_PATHS:
        places = held if grant.volume and within(path, "/workspace") else [None]
        for right in ("read", "write"):
            if not decide.path(grant, path, write=right == "write"):
                found |= {(right, place, parts(path)) for place in places}
    found |= {("image", name) for name in IMAGES if not decide.named(grant, "images", name)}
    return found | ({("root",)} if not decide.root(grant) else set())


def links_of(chain):
    return [restriction(terms, now=0) for terms in chain]


@settings(max_examples=300)
@given(strategies.volume_chains)
def test_a_grant_holds_what_the_reference_does_and_no_link_or_helper_adds_to_it(chain):
    grant = effective(links_of(chain))
    assert allowed(grant) == expected(modelled(chain))
    assert allowed(grant) <= allowed(effective(links_of(chain[:-1] or chain)))
    assert allowed(helper_grant(grant, "files")) <= allowed(grant)


@given(strategies.volume_chains)
def test_each_link_with_a_disk_limit_bounds_the_volumes_that_it_held(chain):
    links = [
        Link(str(n), str(n - 1) if n else "", write_caveat(link).decode(), {})
        for n, link in enumerate(links_of(chain))
    ]
    found = [
        (
            {parts(v) for v in strategies.VOLUMES if bound.volume and within(v, bound.volume)},
            bound.limit,
        )
        for bound in bounds_of(Caller(tuple(links), effective(links_of(chain))))
    ]
    assert found == reference.disk_limits(modelled(chain), NAMES)


@settings(max_examples=300)
@given(strategies.volume_chains, strategies.volume_chains)
def test_policy_diff_finds_a_gain_exactly_when_there_is_one(a, b):
    old, new = ({**chain[0], "exec": ["argv"]} for chain in (a, b))
    more = expected(modelled([new])) - expected(modelled([old]))
    looser = new.get("disk", inf) > old.get("disk", inf)
    found = list(gains(*(first(restriction(terms, now=0)) for terms in (old, new))))
    assert bool(found) == bool(more or looser), (more, found)


def test_a_program_that_does_not_inherit_loses_images_and_root():
    caller = first(restriction({"images": ["*"], "root": True}, now=0))
    for inherit in (False, True):
        manifest = Manifest(
            About(name="p", description="d"), capabilities=Capabilities(inherit=inherit)
        )
        kept = narrow(caller, manifest.link)
        assert (bool(kept.images), kept.root) == (inherit, inherit)
