import os

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

from functools import cache

import pytest
import torch
from huggingface_hub import hf_hub_download
from hypothesis import settings

from attnshare.cli.main import main
from attnshare.defaults import MODEL
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.judging import helper_models
from attnshare.judging.helper_models import MEANING
from attnshare.model.tokenizer import PromptTokenizer
from tests.browser import visit  # noqa: F401
from tests.models import tiny, tiny_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tiny models lose more to threads than they gain


@cache
def _downloads():
    try:
        hf_hub_download(MEANING.name, "model.safetensors", revision=MEANING.revision)
        return bool(hf_hub_download(MODEL, "model.safetensors"))
    except Exception:  # offline, and not cached
        return False


LOAD_HELPER = helper_models._loaded


def _not_downloaded(helper):
    raise AttnshareError(f"{helper.title} cannot be loaded. {helper.remedy}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not _downloads():
        pytest.skip(f"{MODEL} or the judge's model cannot be downloaded")


@pytest.fixture(autouse=True, scope="session")
def judge_without_download():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("attnshare.judging.judge.DEFAULT", "words")
        patch.setattr(helper_models, "_loaded", _not_downloaded)
        patch.setattr("attnshare.grounding.verdicts.has_reader", lambda: False)
        yield


@pytest.fixture(autouse=True)
def true_default_judge_for_hub_tests(request, monkeypatch):
    if request.node.get_closest_marker("hub"):
        monkeypatch.setattr("attnshare.judging.judge.DEFAULT", "meaning")
        monkeypatch.setattr(helper_models, "_loaded", LOAD_HELPER)
        monkeypatch.setattr("attnshare.grounding.verdicts.has_reader", lambda: True)


@pytest.fixture(autouse=True)
def own_cache_of_heads(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.getbasetemp() / "assets"))


@pytest.fixture(scope="session")
def tokenizer():
    return PromptTokenizer("tiny", tiny_tokenizer(), window=2048)


@pytest.fixture(scope="session")
def engine():
    return Engine(tiny())


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A tiny model on disk."""
    path = tmp_path_factory.mktemp("models") / "tiny"
    tiny().save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    return str(path)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, and return its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
