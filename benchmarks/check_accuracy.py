"""How many planted mistakes `trace check` finds, locates and names. It prints the table in docs/check.md.

Run it from the repository's root. Each miss is listed on standard error.
"""

import sys
import warnings
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from zoo.catalogue import EVERY
from zoo.conditions import CONDITIONS, OMISSIONS, marks, report_on


def row(condition: str) -> list[object]:
    results, correct, alarms = [], 0, 0
    for name, style in EVERY.items():
        for bug in [None, *style.bugs]:
            if bug in OMISSIONS and condition == "no `check` section":
                continue
            report = report_on(style, bug, condition)
            if report.trace.failure:  # some styles cannot run in half precision
                continue
            if bug is None:
                correct += 1
                alarms += bool(report.findings)
            else:
                results.append(marks(style, bug, report))
            if not all(results[-1]) if bug else report.findings:
                found = [f"{each.code} at {each.step.name}" for each in report.findings]
                print(f"{condition}: {name}, {bug}: {found}", file=sys.stderr)
    return [condition, len(results), *map(sum, zip(*results, strict=True)), f"{alarms} of {correct}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print("| scenario | planted | found | located | named | alone | false alarms |\n|---|--:|--:|--:|--:|--:|--:|")
    for condition in CONDITIONS:
        print("|", " | ".join(map(str, row(condition))), "|", flush=True)
