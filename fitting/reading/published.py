"""The public data sets and Li et al.'s fits: where they lie, what they must hash to, and whom to cite."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from amplearn.agents.choice import FLOOR, get_model, trial_values
from amplearn.core.checks import Booleans, Floats
from amplearn.core.errors import AmplearnError, InputError, look_up
from amplearn.core.progress import track
from amplearn.core.spreadsheet import write_csv
from amplearn.fitting.reading.fits import read_fits
from amplearn.fitting.reading.trials import read_trials
from amplearn.fitting.reading.wide import load_matlab

# amplearn's name for each model, and the authors'. Both list the parameters in the same order.
MODELS = {"qsl": "QSL", "qspp": "QSPP"} | {
    f"{utility}-{rule}-{choice}": f"{utility.upper()}{rule.title()}{choice.upper()}"
    for utility in ("evl", "pvl", "vpp")
    for rule in ("delta", "decay")
    for choice in ("tic", "tdc")
}
_NUDGE, _STABLE = 1e-12, 1e-5


def _is_stable(model: str, parameters: Floats, trials: pd.DataFrame) -> Booleans:
    """Whether each person's log-likelihood is decided by the parameters, and not by rounding."""
    deck, gain, loss = (trials[name].to_numpy().reshape(len(parameters), -1) for name in ("deck", "gain", "loss"))
    nudged = parameters * np.array([1, 1 + _NUDGE, 1 - _NUDGE])[:, None, None]
    scores = np.log(trial_values(model, nudged, deck - 1, gain, loss)["p_chosen"] + FLOOR).sum(axis=-1)
    return np.asarray(np.abs(scores - scores[0]).max(axis=0) < _STABLE)


def published_fits(file_of: Callable[[str], Path], trials: pd.DataFrame) -> pd.DataFrame:
    """One group's fits. `file_of` gives the MATLAB file for the authors' name of a model."""
    subjects, tables = trials["subject"].unique(), []
    for model, theirs in MODELS.items():
        names = get_model(model).names
        parameters, best = load_matlab(file_of(theirs), ["finalpar", "finalmle"], "It is not the published file.")
        if parameters.shape != (len(subjects), len(names)) or best.size != len(subjects):
            raise InputError(f"The published file for {theirs} lacks the fits of these {len(subjects)} people.")
        parameters = parameters.astype(np.float64)
        table = {"subject": subjects, "model": model, "log_likelihood": best.ravel().astype(np.float64)}
        table["reproducible"] = _is_stable(model, parameters, trials)
        tables.append(pd.DataFrame(table | dict(zip(names, parameters.T, strict=True))))
    return pd.concat(tables, ignore_index=True)


def digest(fits: pd.DataFrame) -> str:
    """The SHA-256 of every log-likelihood and parameter, in single precision so that a CSV copy has the same."""
    blocks = (fits.loc[fits["model"] == model, ["log_likelihood", *get_model(model).names]] for model in MODELS)
    return hashlib.sha256(b"".join((block.to_numpy() + 0.0).astype("<f4").tobytes() for block in blocks)).hexdigest()


HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class DataSet:
    """Files of one commit of a repository."""

    citation: str
    # owner/repository/commit
    commit: str
    # For each file's place here, its path in the repository and its SHA-256.
    files: Mapping[str, tuple[str, str]]
    # The long table to write for a MATLAB file.
    tables: Mapping[str, str] = field(default_factory=dict)
    # For a long table, the authors' name of that group and the `digest` of its fits.
    fits: Mapping[str, tuple[str, str]] = field(default_factory=dict)


_LI = {
    "condata.mat": "23efdd6ace15142b710d88619b2b12a05fcdbaf0fb8371c3795cd6cae2bf6600",
    "smodata.mat": "61374dbe66f58d262008909870783103f3dad0f1df725277d7c596d08b569c6c",
    "stein100data.mat": "d87fa9c103ea6517d3a30e0ff88fd507d06627a69258e90789c37e1fb159bb16",
}
_STEINGROEVER = {
    "choice_95.csv": "90d9445125daa0f3a5a99958c13bac002bc21276987fccfda57421aa6d732875",
    "wi_95.csv": "9e037ef655c19fbd4e9766a21d3bcad280ec58c3a4370b931055b772c1408d14",
    "lo_95.csv": "0f4ef4eaa4e452b2de35936182b195fe150f1db963959e3ca706d175bef50f5c",
    "index_95.csv": "581191dba650e98261f14a48d60374638665f11c0eacb8423d88b1f4dd8c294a",
    "choice_100.csv": "e4573548f4abc7923ec43b9c63f8afbdfe206b6f420b1c7b189d901d7a2192e1",
    "wi_100.csv": "774bf4f8607ac76fb81b24da09eb1269f3389b0e4560f4c0a2ef09c198b52ada",
    "lo_100.csv": "3664148ff34c594348d87c02eae75853ffa72460476facb8717eeef9fc6918a0",
    "index_100.csv": "a7ff41b437c9f06dc0af332d24bb8e388ab063ac46322107685853796ed91f2c",
}
DATA_SETS = {
    "li2020": DataSet(
        "Li, Dong, Wei, Liu, Pan, Nori and Zhang (2020), doi:10.1038/s41562-019-0804-2. From github.com/ljaustc/QRL "
        "(MIT licence). The pool is the data of Steingroever et al. (2015), doi:10.5334/jopd.ak, under its own terms.",
        "ljaustc/QRL/a3edd12199da9b85aaee611371cb34d29a986c9b",
        {f"original/{name}": (f"OriData/{name}", checksum) for name, checksum in _LI.items()},
        {"controls": "original/condata.mat", "smokers": "original/smodata.mat", "pool": "original/stein100data.mat"},
        {
            "controls": ("con", "7e740aab9bc0e2bbccf5ddf1c73925b27b5007450c1bd97809de1777726c88ae"),
            "pool": ("stein100", "ade6b2838ef86ae89dc4260bc36bf2c7a8cb32c9b2f70cc37c37e64d825a744c"),
        },
    ),
    "steingroever2015": DataSet(
        "Steingroever et al. (2015), doi:10.5334/jopd.ak, osf.io/8t7rm. From the copy in "
        "github.com/romainligneul/igt-toolbox. The licence is reported as CC BY-SA 4.0: check it before you share.",
        "romainligneul/igt-toolbox/d9b37261f461f47030e0cb59c6da02a345263395",
        {name: (f"IGTdata/opendata504subjects/{name}", checksum) for name, checksum in _STEINGROEVER.items()},
    ),
}


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not the published file, and is left as it is. Move it away, or use another folder.")


def _download(url: str, checksum: str | None, path: Path) -> Path:
    """The file appears whole and checked, or not at all."""
    import pooch

    try:
        pooch.core.stream_download(url, path, checksum, pooch.HTTPDownloader())
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise AmplearnError(f"Could not download {url} ({cause}). Check the connection and run this again.") from None
    except ValueError:
        raise AmplearnError(f"{url} does not match its checksum, and was not kept. Run this again.") from None
    return path


def _fetch_fits(url: str, group: str, checksum: str, trials: pd.DataFrame, path: Path) -> None:
    if path.exists():
        if digest(read_fits(path)) != checksum:
            raise _foreign(path)
        return
    with TemporaryDirectory() as scratch:
        fits = published_fits(
            lambda model: _download(f"{url}/FitData/{model}_{group}_result.mat", None, Path(scratch, model)), trials
        )
    if digest(fits) != checksum:
        raise AmplearnError(f"The fits under {url} do not match their checksum, and were not kept. Run this again.")
    write_csv(fits, path)


def fetch(name: str, folder: str | PathLike[str] = "data", *, host: str = HOST) -> list[Path]:
    """Download a public data set and check it. Files that are there already are only checked.

    Parameters
    ----------
    name
        "li2020" or "steingroever2015".
    folder
        The files go into `folder`/`name`.
    host
        GitHub's file server, or a mirror that serves the same paths: owner/repository/commit/file.

    Returns
    -------
    list of pathlib.Path
        The set's files. The last is `CITATION.txt`.
    """
    import pooch

    data = look_up("data set", name, DATA_SETS)
    home, url = Path(folder).expanduser() / name, f"{host.rstrip('/')}/{data.commit}"
    home.mkdir(parents=True, exist_ok=True)
    citation = home / "CITATION.txt"
    citation.write_text(data.citation + "\n", encoding="utf-8")
    paths = []
    for place, (source, checksum) in track(data.files.items(), "Downloading"):
        paths.append(path := home / place)
        if not path.exists():
            _download(f"{url}/{source}", checksum, path)
        elif pooch.file_hash(path) != checksum:
            raise _foreign(path)
    for table, place in track(data.tables.items(), "Making tables"):
        paths.append(path := home / f"{table}.csv")
        trials = read_trials(home / place)
        if not path.exists():
            write_csv(trials, path)
        elif not read_trials(path).equals(trials):
            raise _foreign(path)
    for table, (group, checksum) in data.fits.items():
        paths.append(path := home / f"{table}_published_fits.csv")
        _fetch_fits(url, group, checksum, read_trials(home / f"{table}.csv"), path)
    return [*paths, citation]
