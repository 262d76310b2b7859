import anyio
import pytest
from pydantic_ai import Agent, RunContext, models
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import Workspace, WorkspaceOutputLimitError, WorkspaceUnavailableError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import oxios
from oxios.integrations.pydantic_ai import OxiosWorkspace

pytestmark = pytest.mark.anyio
models.ALLOW_MODEL_REQUESTS = False


@pytest.fixture(scope="module")
async def local(tmp_path_factory, shared_home):
    folder = tmp_path_factory.mktemp("workspace")
    async with oxios.local_async(workspace=folder, home=shared_home) as kernel:
        yield kernel


@pytest.fixture
async def space(local):
    async with OxiosWorkspace(local) as backend:
        yield Workspace(backend)


class TestSuite(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, space):
        return space.backend

    @pytest.fixture
    def fresh_backend(self, local):
        return lambda: OxiosWorkspace(local)

    @pytest.fixture
    def attach_backend(self, local):
        return lambda ref: OxiosWorkspace(local, ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return OxiosWorkspace.destroy


async def test_a_whole_task(space):
    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("python", {"code": "print(6 * 7)"})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    async def python(context: RunContext, code: str) -> str:
        await context.workspace.write_text("job.py", code)
        return (await context.workspace.run(["python3", "job.py"])).stdout

    result = await Agent(FunctionModel(model), tools=[python]).run("Go.", workspace=space.backend)
    assert result.output == "42\n" and await space.exists("job.py")


async def test_names_stay_data(space, hostile_names):
    for name in hostile_names:
        await space.write_text(f"/tmp/d/{name}/{name}", name)
        assert (await space.run(["cat", "--", name], cwd=f"/tmp/d/{name}")).stdout == name
        await space.copy(f"/tmp/d/{name}/{name}", f"/tmp/e/{name}/{name}")
        await space.move(f"/tmp/e/{name}", f"/tmp/f/{name}")
        assert [entry.name for entry in await space.list_dir(f"/tmp/f/{name}")] == [name]
        await space.remove(f"/tmp/d/{name}")
    assert not await space.exists("/tmp/pwned")
    await space.run(f"echo {hostile_names[0]}", shell=True)
    assert await space.exists("/tmp/pwned")


async def test_endless_output_is_an_error(space):
    with pytest.raises(WorkspaceOutputLimitError):
        await space.run(["yes"])


async def test_narrowing_and_revocation_show(local, space):
    await space.write_text("notes", "mine")
    reader = local.narrow(read=["."])
    narrowed = Workspace(OxiosWorkspace(reader))
    assert await narrowed.read_text("notes") == "mine"
    with pytest.raises(PermissionError, match="--write"):
        await narrowed.write_text("notes", "theirs")

    async def revoke():
        while not await narrowed.exists("/tmp/started"):
            await anyio.sleep(0.01)
        await local.tokens.revoke(token=reader.token)

    async with anyio.create_task_group() as group:
        group.start_soon(revoke)
        with pytest.raises(WorkspaceUnavailableError, match="revoked"):
            await narrowed.run("touch /tmp/started; sleep 60", shell=True)
    with pytest.raises(WorkspaceUnavailableError, match="revoked"):
        await narrowed.read_text("notes")
