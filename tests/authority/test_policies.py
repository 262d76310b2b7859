import itertools

import pytest

import oxios
from oxios_policies import policy, schema
from oxios_policies.grant import first
from oxios_server.cli import grants


def grant_of(name, **terms):
    return first(grants.first_link(str(name), {"workspace": "/w", **terms}))


@pytest.mark.parametrize("name", policy.TEMPLATES)
def test_each_template_is_valid_masks_the_usual_files_and_grants_no_way_out(name):
    path = policy._FOLDER / f"{name}.toml"
    assert schema.validate(policy.read_toml(path), path)
    grant = grant_of(name)
    assert [str(pattern) for pattern in grant.hide] == ["/w/.env"]
    assert [str(pattern) for pattern in grant.protect[:2]] == ["/w/.git/hooks/", "/w/.git/config"]
    assert grant.net == grant.secrets == grant.models == ()
    assert grant.write == (() if name == "readonly" else ("/w",))


def test_each_template_holds_more_than_the_one_before():
    for lower, higher in itertools.pairwise(map(grant_of, policy.TEMPLATES)):
        assert set(lower.allow) < set(higher.allow)


def test_files_flags_and_arguments_know_the_same_terms():
    terms = oxios.MintTerms.__annotations__.keys()
    only_in_files = {"image", "home_defaults"}
    assert {*grants._COMMON, *grants._MORE, *grants._ON_OR_OFF, *only_in_files} == terms
    assert terms - schema.PolicyFile.model_fields.keys() == {"workspace"}


def test_a_file_extends_a_template_and_flags_add_to_it(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "worker"\nnet = ["a.test"]\nmemory = "1G"\n')
    mine = tmp_path / "mine.toml"
    mine.write_text('extends = "base.toml"\nunmask = [".env"]\nexec = ["argv"]\n[env]\nCI = "1"\n')
    grant = grant_of(mine, net=["b.test"], memory="256M")
    assert (grant.write, grant.net, grant.exec) == (("/w",), ("a.test", "b.test"), ("argv",))
    assert (grant.hide, grant.limits["memory_bytes"], grant.env) == ((), 256 << 20, {"CI": "1"})
    assert {str(mine), str(tmp_path / "base.toml")} <= set(map(str, grant.protect))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('wirte = ["."]', "unknown key 'wirte'; did you mean 'write'?"),
        ('extends = "wroker"', "extends: unknown policy 'wroker'; did you mean 'worker'?"),
        ('exec = ["shel"]', "exec: unknown exec mode 'shel'; did you mean 'shell'?"),
        ('tools = ["exec.rn"]', "tools: unknown tool 'exec.rn'; did you mean 'exec.run'?"),
        ('allow = ["memroy:read"]', "allow: unknown domain 'memroy'; did you mean 'memory'?"),
        (
            'extends = "worker"\nunmask = [".evn"]',
            "unmask: unknown pattern '.evn'; did you mean '.env'?",
        ),
        ('memory = "lots"', "memory: 'lots' is not a size"),
        ('read = "."', "read: Input should be a valid list"),
        ('hide = ["!a"]', "hide: '!a': a pattern cannot be negated"),
        ("max_calls = -1", "max_calls: -1 is not a whole number"),
        ("version = 2", "version: Input should be 1"),
        ('[env]\nttl = "1h"', "move it above [env]"),
        ('extends = "bad.toml"', "leads back to itself"),
        ("read = [", "Invalid value"),
    ],
)
def test_a_mistake_is_an_error_with_the_file_the_key_and_the_nearest_name(tmp_path, text, said):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(oxios.InvalidRequest) as error:
        policy.load(str(path))
    assert error.value.message.startswith(f"{path}: ")
    assert said in error.value.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    text = f'# für alle{line_end}read = ["документы"]{line_end}'
    (path := tmp_path / "p.toml").write_bytes(text.encode(encoding))
    assert grant_of(path).read == ("/w/документы",)


def test_a_file_in_the_current_folder_cannot_stand_in_for_a_template(tmp_path, monkeypatch):
    (tmp_path / "readonly").write_text('write = ["/"]')
    monkeypatch.chdir(tmp_path)
    assert grant_of("readonly").write == ()
    assert grant_of("./readonly").write == ("/",)
