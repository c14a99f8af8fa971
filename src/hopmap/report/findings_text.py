"""Findings as text: the problems first, then what could not be checked, then the verdict."""

from collections import Counter
from collections.abc import Sequence

from hopmap.model import wording
from hopmap.model.results import Finding, Outcome
from hopmap.report.text import heading, styled, wrap

_MAX_EVIDENCE = 3
_TAGS = {
    Outcome.FAIL: ("FAIL", "red"),
    Outcome.WARN: ("WARN", "yellow"),
    Outcome.NOTE: ("note", "cyan"),
    Outcome.NOT_CHECKED: ("?", "bold"),
    Outcome.PASS: ("pass", "green"),
    Outcome.NOT_APPLICABLE: ("n/a", "bold"),
}


def finding_lines(finding: Finding, terse: bool = False, every_reading: bool = False) -> list[str]:
    """`terse` leaves out the rule, its subjects and its evidence, where the context shows them."""
    tag, colour = _TAGS[finding.outcome]
    subjects = f" {wording.names(finding.subjects)}:" if finding.subjects else ""
    first, *rest = wrap(
        finding.message if terse else f"[{finding.rule}]{subjects} {finding.message}", f"  {tag:6}"
    )
    lines = [styled(first, colour, 6), *rest]
    shown = () if terse else finding.evidence if every_reading else finding.evidence[:_MAX_EVIDENCE]
    for evidence in shown:
        lines += wrap(evidence, "        read: ")
    if shown and len(shown) < len(finding.evidence):
        lines.append(f"        and {len(finding.evidence) - len(shown)} more readings (--all)")
    return lines + wrap(finding.remedy or "", "        do:   ")


def _unchecked_lines(findings: Sequence[Finding]) -> list[str]:
    groups: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for finding in findings:
        message = finding.message.replace("link's width", "link's state").replace(
            "link's speed", "link's state"
        )
        groups.setdefault((finding.subjects, message), []).append(finding.rule)
    lines = heading("Not checked")
    for (subjects, message), rules in groups.items():
        lines += wrap(
            f"[{', '.join(rules)}] {wording.names(subjects)}{': ' * bool(subjects)}{message}", "  ", "    "
        )
    for remedy in dict.fromkeys(finding.remedy for finding in findings if finding.remedy):
        lines += wrap(remedy, "  do: ")
    return lines


def findings_lines(findings: Sequence[Finding], everything: bool = False) -> list[str]:
    loud = [f for f in findings if everything or f.outcome in (Outcome.FAIL, Outcome.WARN, Outcome.NOTE)]
    lines = heading("Findings") if loud else []
    for finding in loud:
        lines += finding_lines(finding, every_reading=everything)
    if not everything and (unchecked := [f for f in findings if f.outcome == Outcome.NOT_CHECKED]):
        lines += _unchecked_lines(unchecked)
    return [*lines, "", _verdict(findings)]


def _verdict(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.outcome for finding in findings)
    outcomes: dict[str, set[Outcome]] = {}
    for finding in findings:
        outcomes.setdefault(finding.rule, set()).add(finding.outcome)
    passed = sum(found - {Outcome.NOT_APPLICABLE} == {Outcome.PASS} for found in outcomes.values())
    unchecked = sum(Outcome.NOT_CHECKED in found for found in outcomes.values())
    idle = sum(found == {Outcome.NOT_APPLICABLE} for found in outcomes.values())
    nouns = ((Outcome.FAIL, "failure"), (Outcome.WARN, "warning"), (Outcome.NOTE, "note"))
    words = [wording.count(counts[outcome], noun) for outcome, noun in nouns if counts[outcome]]
    words.append(f"{wording.count(passed, 'rule')} passed")
    words += [
        f"{amount} {state}"
        for amount, state in ((unchecked, "incomplete"), (idle, "not applicable"))
        if amount
    ]
    if counts[Outcome.FAIL] or counts[Outcome.WARN]:
        state, colour = ("FAIL", "red") if counts[Outcome.FAIL] else ("WARN", "yellow")
    elif unchecked and not (counts[Outcome.PASS] or counts[Outcome.NOTE]):
        state, colour = "nothing could be checked", "bold"
    elif unchecked:
        state, colour = "no problem in what could be checked", "bold"
    else:
        state, colour = "no problem found", "green"
    return styled(f"Verdict: {state} ({', '.join(words)})", colour, len(state) + 9)
