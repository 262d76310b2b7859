from dataclasses import replace
from pathlib import Path

import pytest

import oxios
from harness import Server, eventually
from oxios_server.core.home import Home
from oxios_server.runtime.load import Sample, Thresholds, load_of, read_thresholds


def test_an_overloaded_kernel_refuses_new_runs_for_now_and_nothing_else(home, workspace):
    with Server(home) as server:
        handle, file = server.mint("supervisor", workspace=workspace), home / "resources.toml"
        box = handle.sandboxes.create().id
        file.write_text('min_memory = "1000T"')
        assert "min_memory" in eventually(lambda: handle.resource.overloaded().reasons)[0]
        for inside in (None, box):
            with pytest.raises(oxios.Unavailable, match="overloaded") as error:
                handle.exec.run(argv=["true"], sandbox_id=inside)
            assert error.value.retry_after > 0
        handle.memory.write(text="still served")
        file.unlink()
        eventually(lambda: not handle.resource.overloaded().overloaded)
        assert handle.exec.run(argv=["true"], sandbox_id=box).exit_code == 0

        first = handle.resource.history(page_size=1)
        rest = handle.resource.history(page_token=first.next_page_token).samples
        assert first.samples[0].time.ToMilliseconds() > rest[0].time.ToMilliseconds()
        assert (first.samples[0].sandboxes, rest[-1].sandboxes) == (1, 0)

        maps = Path(f"/proc/{server.process.pid}/maps")
        assert "psutil" not in maps.read_text()
        now = handle.resource.snapshot()
        assert 0 < now.sample.memory_available_bytes <= now.memory_total_bytes
        assert "psutil" in maps.read_text()


def test_a_merely_busy_machine_is_not_overloaded():
    busy = Sample(0, load_of("30.0 9 9 25/900 1", 2), 300 << 20, 1 << 30, 1 << 40, 20)
    assert not list(Thresholds().passed_by(busy))
    swamped = replace(busy, load=100, memory_available=1 << 20, disk_free=0)
    assert len(list(Thresholds().passed_by(swamped))) == 3
    assert not list(Thresholds(0, 0, 0).passed_by(swamped))


def test_neither_a_burst_nor_a_load_that_has_passed_counts():
    assert load_of("1.0 1 1 500/900 1", 2) == load_of("500.0 1 1 1/900 1", 2) == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_lod = 1", "did you mean 'max_load'"),
        ("max_load = nan", "not a number"),
        ('min_disk = "lots"', "not a size"),
        ("version = 2", "version"),
    ],
)
def test_a_bad_threshold_is_named_with_its_file(tmp_path, text, cause):
    (tmp_path / "resources.toml").write_text(text)
    with pytest.raises(oxios.InvalidRequest, match=f"resources.toml.*{cause}"):
        read_thresholds(Home(tmp_path))


def test_a_mistake_in_the_thresholds_is_logged_once_and_the_last_good_ones_hold(home, workspace):
    def readings(count):
        first = len(handle.resource.history(page_size=100).samples)
        eventually(lambda: len(handle.resource.history(page_size=100).samples) >= first + count)

    with Server(home) as server:
        handle, file = server.mint("supervisor", workspace=workspace), home / "resources.toml"
        file.write_text("max_lod = 1")
        assert handle.exec.run(argv=["true"]).exit_code == 0
        file.write_text('min_memory = "1000T"')
        eventually(lambda: handle.resource.overloaded().overloaded)
        file.write_text("min_memory = [1]")
        readings(2)
        assert handle.resource.overloaded().overloaded
        assert server.log.read_text().count("resources.toml: min_memory") == 1
