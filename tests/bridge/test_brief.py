"""What the full list leaves out of the schemas."""

from oxios._bridge import brief
from oxios._toolbox.tools import describe, offered

TOOLS = [describe(rpc) for rpc in offered().values()]


def test_each_entry_names_an_argument():
    keys = {
        key
        for tool in TOOLS
        for name in tool.schema["properties"]
        for key in brief._keys(tool, name)
    }
    assert {*brief._LEFT_OUT, *brief._SHORTER} - keys == set()


def test_an_argument_is_listed_once_the_token_can_use_it(mint):
    def arguments(**terms):
        tools = brief.listing(TOOLS, mint(**terms).token._held)
        return next(tool.schema["properties"] for tool in tools if tool.name == "exec_run").keys()

    more = arguments(root=True, images=["a"], publish=["8080:80"]) - arguments()
    assert more == {"root", "user", "image", "publish"}
