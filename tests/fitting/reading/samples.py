"""One made-up session, and ways to write it down."""

from pathlib import Path

import pandas as pd

LAYOUTS = Path(__file__).parent / "layouts"
CASES = Path(__file__).parent / "cases"
SESSION = pd.read_csv(LAYOUTS / "expected.csv").astype({"gain": float, "loss": float})
NET = SESSION["gain"] - SESSION["loss"]


def people(*ids, **columns):
    table = pd.concat([SESSION.assign(subject=subject) for subject in ids], ignore_index=True)
    return table[["subject", *SESSION]].assign(**columns)


def saved(folder, content, name="trials.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False, float_format="%g", lineterminator="\n")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_session(trials):
    pd.testing.assert_frame_equal(trials[list(SESSION)].reset_index(drop=True), SESSION)
