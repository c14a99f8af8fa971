"""hopmap-exec binds CPUs and memory under a real kernel, as numactl sees it from inside the rank."""

import pytest


def binding(guest, name):
    shown = dict(line.split(":") for line in guest.text(f"wrapper/{name}").splitlines())
    return shown["policy"].strip(), *([*map(int, shown[key].split())] for key in ("physcpubind", "membind"))


@pytest.mark.parametrize(
    ("name", "cpus", "nodes"), [("first", [2, 3], [0, 3]), ("second", [12, 13, 14, 15], [1])]
)
def test_a_plan_is_followed(guest, name, cpus, nodes):
    assert binding(guest, name) == ("bind", cpus, nodes)
    assert "hopmap-exec" not in guest.run(f"wrapper/{name}")[1]


def test_what_the_cgroup_withholds_is_reported(guest):
    assert binding(guest, "cut") == ("bind", [12, 13], [1])
    assert "runs on CPUs 12-13, not the planned 12-15" in guest.run("wrapper/cut")[1]
    warnings = guest.run("wrapper/outside")[1]
    assert "not the planned 2-3" in warnings and "no memory on NUMA node 0,3" in warnings


def test_without_a_plan_ranks_divide_the_job(guest):
    first, second = (binding(guest, f"unplanned-{rank}") for rank in range(2))
    assert not set(first[1]) & set(second[1])
    assert set(first[1] + second[1]) <= set(range(8, 14))
    assert first[::2] == second[::2] == ("bind", [1])


def test_a_mask_that_is_per_rank_is_kept(guest):
    assert binding(guest, "own-mask") == ("bind", [8, 9, 10, 11], [1])
