"""The main jobs of the pages, in Firefox. Playwright drives only its own build of that, so these use Selenium."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

import attnshare


@pytest.fixture
def firefox(cli, tmp_path):
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.implicitly_wait(30)
        yield browser


def find(browser, selector):
    return browser.find_element("css selector", selector)


def test_mark_reload_save_and_judge_and_then_compare(folder, firefox, tmp_path):
    row = {"question": "Who built it?", "answer": "Ada", "documents": ["Ada built it."]}
    for name, reply in (("old", "Ada"), ("new", "She did.")):
        attnshare.probe(folder, data=[row | {"said": reply}], fields={"reply": "said"}, out=name)
    firefox.get(attnshare.report("new", out="report.html").resolve().as_uri() + "#failures")
    find(firefox, "#rows tbody button").click()
    find(firefox, "#verdict [value=right]").click()
    firefox.refresh()
    find(firefox, "dialog[open] form button").click()
    assert find(firefox, "td.mark").text == "right"
    find(firefox, "#save").click()
    saved = tmp_path / "verdicts.csv"
    WebDriverWait(firefox, 30).until(lambda _: saved.exists() and saved.stat().st_size)
    assert attnshare.judge("new", verdicts=saved)["correct"].tolist() == [True]

    attnshare.compare("old", "new", out="page.html")
    firefox.get(Path("page.html").resolve().as_uri())
    left, right = firefox.find_elements("css selector", ".card")
    assert left.rect["y"] == right.rect["y"] and "She did." in right.text


def test_copy_a_trials_command_and_replay_it(folder, firefox, cli):
    trials = attnshare.probe(folder, lengths=[64], conditions=["neutral"], trials=4, needles=2, out="run")
    firefox.get(attnshare.report("run", out="report.html").resolve().as_uri())
    find(firefox, "#rows tbody button").click()
    find(firefox, "#copy").click()
    _, *arguments = shlex.split(firefox.execute_script("return getSelection().toString()"))
    assert json.loads(cli(*arguments)[1])["loss"] == pytest.approx(trials["loss"].max(), abs=1e-4)
