import base64

import pytest
from PIL import Image

import oxios
from mocks.models import Fails, Says
from oxios.agent import AgentRuntime
from oxios.v1 import model_pb2 as pb

pytestmark = pytest.mark.usefixtures("configure")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400
SHOW = ("code_run", {"code": "from IPython.display import Image; Image('a.png')"})
DONE = Says(calls=[("finish", {"success": True, "summary": "seen"})])


@pytest.fixture(scope="module")
def kernel(server, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("proj")).joinpath("a.png").write_bytes(PNG)
    handle = server.mint(workspace=folder, models="*")
    yield handle
    server.owner.tokens.revoke(id=handle.token.id)


@pytest.mark.parametrize("model", ["chat/m", "messages/m"])
def test_a_figure_reaches_the_model_as_an_image(model, kernel, mock):
    mock.script = [Says(calls=[SHOW, ("files_ls", {"path": "."})]), DONE]
    # Were the image counted by its bytes, this budget would refuse it.
    assert AgentRuntime(kernel.narrow(max_model_tokens=20_000), model).run("look").success
    assert mock.images == [[], [("image/png", PNG)]]


def test_only_the_latest_are_kept_and_a_model_that_refuses_them_goes_on_without(kernel, mock):
    refusal = Fails(400, "image_url is only supported by certain models")
    mock.script = [Says(calls=[SHOW] * 9), refusal, Says(calls=[SHOW]), DONE]
    assert AgentRuntime(kernel, "chat/m").run("look").success
    assert list(map(len, mock.images)) == [0, 8, 0, 0]
    assert "cannot be shown images" in mock.requests[-1]["messages"][-1]["content"]
    assert base64.b64encode(PNG).decode() not in str(mock.requests[-1])


def test_an_image_of_another_type_is_refused(kernel):
    image = {"mime_type": "text/html", "data": b"x"}
    message = pb.ChatMessage(role=pb.CHAT_ROLE_USER, images=[image])
    with pytest.raises(oxios.InvalidRequest, match="image/png"):
        list(kernel.model.generate(model="chat/m", messages=[message]))


def test_a_picture_in_a_file_reaches_the_model(mint, workspace, mock):
    Image.new("RGB", (3, 2)).save(workspace / "a.jpg")
    mock.script = [Says(calls=[("files_read", {"path": "a.jpg"})]), DONE]
    assert AgentRuntime(mint(models="*"), "messages/m").run("look").success
    assert mock.images == [[], [("image/jpeg", (workspace / "a.jpg").read_bytes())]]
