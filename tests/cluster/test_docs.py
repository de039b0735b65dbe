"""The manual's links lead somewhere, it names only files that exist, and tests run its blocks."""

import ast
import re
import tomllib

import pytest
from harness.manual import BLOCKS, PAGES, ROOT, anchor

FOLDERS = "common|cuda|examples|proto|ps|python|tests|tools|worker"

# Blocks, or whole pages.
NOT_RUN = {
    "install.md": "tests/cluster/package covers the installs",
    "measurements.md": "it gives the commands of long measurements",
    "performance.md": "it gives the commands of long measurements",
    "README.md:sh": "it installs system packages, and runs this suite",
    "testing.md:sh": "it runs this suite, and the linters",
    "testing.md#fuzzing:sh": "it makes a build of its own, and fuzzes for ten minutes",
    "trainer.md#measured:sh": "it runs a part of this suite, at full length",
    "gpu.md#checking-it-on-a-gpu:sh": "it needs a GPU",
    "gpu.md#checking-it-on-a-gpu:sh2": "it needs a GPU",
    "kubernetes.md#the-image:sh": "it needs Docker; the container's command runs under bubblewrap",
    "kubernetes.md#the-image:dockerfile": "it needs Docker",
    "kubernetes.md#compose:sh": "it needs Docker; the services' commands run under bubblewrap",
}


def anchors(page):
    return set(map(anchor, re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    text = page.read_text()
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not heading or heading in anchors(target), f"{file}#{heading}"
    for path in re.findall(rf"`((?:{FOLDERS})/[\w./-]*)[` ]", text):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_block_is_run_by_a_test_or_listed_with_a_reason():
    named = {
        node.value
        for file in (ROOT / "tests/cluster").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and re.fullmatch(r"[\w-]+\.md\S*:\w+", str(node.value))
    }
    exempt = {name for name in BLOCKS if re.split("[#:]", name)[0] in NOT_RUN}
    assert sorted(BLOCKS.keys() - named - exempt) == [], "no test names these blocks"
    assert sorted(named - BLOCKS.keys()) == [], "the manual lacks these blocks"


def test_the_extras_that_it_installs_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.findall(r"pip install '\.\[(\w+)\]'", "".join(BLOCKS.values()))
    assert extras and set(extras) <= project["optional-dependencies"].keys()
