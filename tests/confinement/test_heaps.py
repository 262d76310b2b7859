"""Runtimes that size their heaps find the sandbox's limit. tests/hosts tries the JVM."""

from oxios_sandbox.limits import heap_variables
from oxios_sandbox.spec import Limits

SHOWN = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>&-"


def test_the_limit_is_shown_where_a_container_has_it_and_cannot_be_changed(mint, either_way):
    for megabytes in (200, 300):
        result = mint(memory=f"{megabytes}M").exec.run(shell=SHOWN)
        # A real cgroup has room for init too.
        assert int(result.stdout) >> 20 in (megabytes, megabytes + 8)
    line = "cd /sys/fs/cgroup; find . -writable; mkdir new 2>&- && echo made"
    line += "; cut -d: -f3 /proc/self/cgroup"
    assert set(mint().exec.run(shell=line).stdout.split()) == {b"/"}


def test_node_keeps_its_heap_within_the_limit(mint):
    def heap(**terms):
        argv = ["node", "-p", "v8.getHeapStatistics().heap_size_limit"]
        result = mint(**terms).exec.run(argv=argv)
        assert not result.stderr
        return int(result.stdout) >> 20

    assert 150 < heap(memory="256M") < 256 < heap()


def test_a_callers_own_variable_wins(mint):
    kernel, argv = mint(memory="400M"), ["printenv", "GOMEMLIMIT"]
    assert kernel.exec.run(argv=argv).stdout == b"300MiB\n"
    assert kernel.exec.run(argv=argv, env={"GOMEMLIMIT": "off"}).stdout == b"off\n"


def test_the_jvm_is_told_by_a_variable_only_where_it_can_see_no_cgroup():
    small = Limits(memory_bytes=1 << 28)
    assert "JAVA_TOOL_OPTIONS" not in heap_variables(small, cgroup_shown=True)
    assert str(1 << 28) in heap_variables(small, cgroup_shown=False)["JAVA_TOOL_OPTIONS"]
    assert heap_variables(Limits(), cgroup_shown=False) == {}
