import pytest


@pytest.fixture
def without_figures(monkeypatch):
    """Figures are built but not rendered, which is most of a small report's time. Returns them by name."""
    figures = {}
    monkeypatch.setattr(
        "amplearn.core.report.Report.figure", lambda _, name, figure, caption: figures.update({name: figure})
    )
    return figures
