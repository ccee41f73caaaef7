import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from phantoms import write_vol

from oct_pipeline import TrainingConfig
from oct_pipeline.cli import app
from oct_pipeline.readers.manifest import read_manifest
from oct_pipeline.studies.config import KINDS, load_config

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
    assert names["forecasts"]["mean"].between(0, 13).all() and names["model"].coef_[1] == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize("page", ["docs/studies.md", "docs/trajectory.md"])
def test_the_example_configs_load(page):
    assert all(load_config(tomllib.loads(text)).predictors for text in blocks(page, "toml"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_study_setting_is_documented(kind):
    text = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("studies", kind))
    assert [key for key in KINDS[kind].model_fields if f"`{key}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_example_commands_parse(page):
    verbs = typer.main.get_command(app).commands
    for line in re.findall(r"^oct-pipeline .*", "".join(blocks(page, "sh")), re.MULTILINE):
        _, verb, *words = shlex.split(line, comments=True)
        assert not verbs[verb].make_context(verb, words).args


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
