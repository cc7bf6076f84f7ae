"""The examples in the README and the docs run as written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import simulate
from amplearn.agents.tasks.iowa import deal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n+)?```(\w*)\n(.*?)```", re.DOTALL)


def write_sessions(folder):
    """Four made-up people, as one table and as a file each."""
    parameters = {"rate": [0.5, 0.6, 0.7, 0.8], "alpha": 0.5, "consistency": 0.6, "loss_weight": 1.5}
    decks, gains, losses = simulate("pvl-decay-tic", parameters, *deal(1, 4, 60, seed=0), trials=60, seed=0)
    people = {"subject": np.repeat(["p01", "p02", "p03", "p04"], 60), "trial": np.tile(np.arange(1, 61), 4)}
    outcomes = {"deck": decks.ravel() + 1, "gain": gains.ravel(), "loss": losses.ravel()}
    table = pd.DataFrame(people | outcomes | {"group": np.repeat(["control", "patient"], 120)})
    table.to_csv(folder / "sessions.csv", index=False)
    (folder / "sessions").mkdir()
    for subject, rows in table.groupby("subject"):
        rows.to_csv(folder / "sessions" / f"{subject}.csv", index=False)


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for skipped, language, code in blocks if not skipped and language in ("python", "sh")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, amplearn, tmp_path):
    write_sessions(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("amplearn "):
                status, _, error = amplearn(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{error}"


def test_links_lead_somewhere():
    targets = {
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    }
    assert [(page.name, target) for page, target in targets if not (page.parent / target).exists()] == []
