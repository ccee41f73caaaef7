"""The examples in docstrings run, and every exported function has one."""

import doctest
import importlib
from pathlib import Path

import pytest

import oct_pipeline

PACKAGE = Path(oct_pipeline.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for number, example in enumerate(doctest.DocTestFinder().find(importlib.import_module(name))):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        runner.run(example)
    assert runner.failures == 0


def test_every_exported_function_has_an_example():
    exported = {name: getattr(oct_pipeline, name) for name in oct_pipeline.__all__}
    assert [name for name, value in exported.items() if callable(value) and ">>> " not in (value.__doc__ or "")] == []
