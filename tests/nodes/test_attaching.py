"""A client's `Sandbox` does not take one on another node for one that has ended."""

import os
import shutil

import pytest

import oxios
from clients.supplies import run
from clients.test_typescript import built  # noqa: F401

ATTACH = """
import { connect, Sandbox } from "oxios";
const [id, ...addresses] = process.argv.slice(1);
for (const address of addresses) {
  const kernel = connect({ address });
  const running = Sandbox.attach(kernel, id).then((box) => box.running());
  console.log(await running.catch((error) => `${error.name} ${error.missing}`));
  kernel.close();
}
"""


def test_python_is_told_of_the_right_node(pair, both):
    here, there = both()
    with oxios.Sandbox(here) as box:
        with pytest.raises(oxios.WrongNode) as wrong:
            oxios.Sandbox(there, id=box.id)
        assert wrong.value.missing == pair.a.address
        again = oxios.Sandbox(here, id=box.id)
        assert again.running()
    assert not again.running()
    with pytest.raises(oxios.NotFound, match="has ended"):
        oxios.Sandbox(there, id="sandbox-000000000000")


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_typescript_is_told_of_the_right_node(pair, both, built):  # noqa: F811
    here, _ = both()
    with oxios.Sandbox(here) as box:
        command = ("node", "--input-type=module", "-e", ATTACH, box.id)
        env = {**os.environ, "OXIOS_TOKEN": here.token.reveal()}
        said = run(*command, pair.a.address, pair.b.address, cwd=built / "user", env=env)
    assert said == f"true\nWrongNode {pair.a.address}\n"
