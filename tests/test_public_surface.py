"""What users may rely on is listed in tests/data/public-surface.txt, and stays for ever."""

import pytest

import hopmap
from tests import surface


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_surface_is_as_listed(part, tmp_path):
    present = surface.found(part, tmp_path)
    assert present
    if wrong := surface.complaint(surface.pinned(part), present):
        pytest.fail(wrong, pytrace=False)


def test_no_listed_line_has_lost_its_part():
    assert {line.partition(": ")[0] for line in surface.pinned()} == surface.PARTS.keys()


def test_a_renamed_parameter_is_a_break_and_its_new_name_is_an_addition(monkeypatch):
    def diff(before, later) -> hopmap.Comparison: ...

    monkeypatch.setattr(hopmap, "diff", diff)
    broken, added = surface.complaint(surface.pinned("python"), surface.found("python", None)).split(
        "are new"
    )
    assert "is a break" in broken and "hopmap.diff(after)" in broken
    assert "python -m tests.surface" in added and "hopmap.diff(later)" in added


def test_adding_keeps_a_line_that_is_gone(monkeypatch, tmp_path):
    monkeypatch.setattr(surface, "PINNED", tmp_path / "surface.txt")
    monkeypatch.setattr(surface, "PARTS", {"rule": lambda _folder: ["new"]})
    surface.PINNED.write_text("rule: gone\n")
    assert surface.main() == 1
    assert surface.PINNED.read_text() == "rule: gone\nrule: new\n"
