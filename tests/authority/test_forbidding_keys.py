"""A key that was meant to forbid is never taken for a misspelling of one that grants."""

import pytest

from oxios._shared.terms import restriction
from oxios_policies import policy


@pytest.mark.parametrize("key", ["deny_net", "denyRead", "no_write", "blocked_hosts", "mask"])
def test_no_grant_is_suggested_for_it(tmp_path, key):
    (tmp_path / "p.toml").write_text(f'version = 1\n{key} = ["a"]\n')
    with pytest.raises(Exception, match="whatever is not granted is denied"):
        policy.load(str(tmp_path / "p.toml"))
    with pytest.raises(Exception, match="whatever is not granted is denied"):
        restriction({key: ["a"]}, now=0)
    with pytest.raises(Exception, match="did you mean 'net'"):
        restriction({"nett": ["a"]}, now=0)
