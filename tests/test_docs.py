import re
from pathlib import Path

import pytest
from phantoms import write_vol

from oct_pipeline import TrainingConfig
from oct_pipeline.readers.details import read_manifest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(page for folder in ("docs", "models", "train") for page in (ROOT / folder).glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_python_examples_run(tmp_path, monkeypatch, healthy):
    write_vol(tmp_path / "exports/a.vol", healthy[0])
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["predictors"].shape == (1, 270)
    assert names["true_rows"].shape == (7, 7, 512)


def test_the_example_manifest_reads(tmp_path):
    (tmp_path / "m.csv").write_text(blocks("docs/exports.md", "csv")[0])
    assert [details.patient for details in read_manifest(tmp_path / "m.csv").values()] == ["0071", "0071"]


def test_every_training_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [key for key in TrainingConfig.model_fields if f"`{key}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
