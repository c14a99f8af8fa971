"""The memory benchmark's pages lie on the node that it names, by the kernel's own count."""

import json
from itertools import groupby

import pytest

PAGES = (4 << 20) // 4096  # of the size that the guest measures
CPUS = {"numa0": range(8), "numa1": range(8, 12), "numa2": range(12, 16)}


def placements(guest, name):
    """Return the node of each mapping that the benchmark wrote to, in order."""
    nodes = []
    for line in guest.path(f"pages/{name}.pages").read_text().splitlines():
        ((node, count),) = json.loads(line).items()
        assert count >= 0.99 * PAGES  # the arrays are rounded down to whole blocks
        nodes.append(f"numa{node}")
    return nodes


def routes(results):
    for result in results:
        assert result["verified"]
        assert set(result["cpus"]) <= set(CPUS[result["source"]])
    return [(result["source"], result["destination"]) for result in results]


def test_matrix_goes_from_every_node_with_cpus_to_every_node_with_memory(guest):
    measured = routes(guest.json("pages/matrix")["results"])
    assert sorted(measured) == [(source, f"numa{index}") for source in CPUS for index in (0, 1, 3)]
    # The results for one node share one mapping.
    assert placements(guest, "matrix") == [node for node, _ in groupby(node for _, node in measured)]


@pytest.mark.parametrize(
    ("name", "source", "destination"),
    [
        ("far", "numa0", "numa1"),
        ("cpu-less", "numa0", "numa3"),
        ("local", "numa1", "numa1"),
        ("memory-less", "numa2", "numa1"),
    ],
)
def test_pages_lie_on_the_named_node(guest, name, source, destination):
    assert routes(guest.json(f"pages/{name}")["results"]) == [(source, destination)]
    assert placements(guest, name) == [destination]


def test_cpuset_is_kept(guest):
    results = guest.json("cpuset/matrix")["results"]
    assert routes(results) == [("numa1", "numa1"), ("numa2", "numa1")]
    assert [result["cpus"] for result in results] == [[8, 10], [12]]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ("pages/no-memory", "numa2 has no memory"),
        ("pages/no-cpus", "numa3 has no CPU"),
        ("cpuset/other-memory", "numa0 has no memory that this process may use"),
        ("cpuset/other-cpus", "numa0 has no CPU that this process may use"),
    ],
)
def test_impossible_node_is_refused(guest, record, reason):
    output, error = guest.run(record, status=3)
    assert output == ""
    assert reason in error
