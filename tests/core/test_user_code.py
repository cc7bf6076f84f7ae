import sys

import numpy as np
import pytest

from amplearn.agents import Hopping, Plan
from amplearn.core.user_code import code_digest, digest, run_file

SOURCE = """
import functools
import numpy as np
import helper
from amplearn.agents import Bandit

TABLE = np.array([1.0, 2.0])

@functools.cache
def scale():
    return 3

class Base(Bandit):
    bonus = 4

class Mine(Base):
    @property
    def extra(self):
        import late
        return [5 for _ in range(late.N)]

    def step(self, action, rate=6):
        return TABLE * scale() * helper.factor()

def unrelated():
    return 7
"""
FILES = {"mine.py": SOURCE, "helper.py": "def factor():\n    return 8\n", "late.py": "N = 9\n"}


@pytest.fixture
def digest_after(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new="", name="mine.py"):
        for file, text in FILES.items():
            (tmp_path / file.replace("mine.py", name)).write_text(text.replace(old, new))
        try:
            return code_digest(run_file(str(tmp_path / name), "Mine")["Mine"])
        finally:
            sys.modules.pop("helper")

    return load


@pytest.mark.parametrize("number", "2345689")
def test_an_edit_of_anything_that_a_class_reaches_changes_its_digest(digest_after, number):
    assert digest_after() != digest_after(number, "0")


def test_comments_unrelated_code_and_the_name_of_the_file_do_not(digest_after):
    edited = (
        digest_after("return 7", "return 0"),
        digest_after("TABLE =", "# why\n\nTABLE ="),
        digest_after(name="a.py"),
    )
    assert set(edited) == {digest_after()}


def test_built_in_classes_are_no_code_of_the_users_wherever_they_move(monkeypatch):
    assert "code" not in Plan.of("hopping", "gym:FrozenLake-v1").settings()
    before = digest(Hopping)
    monkeypatch.setattr(Hopping, "__module__", "amplearn.elsewhere")
    assert digest(Hopping) == before


def test_every_entry_of_a_large_array_counts():
    values = np.zeros(10_000)
    assert digest(values) == digest(values.copy()) != digest(values + 1e-12 * (np.arange(10_000) == 5000))
