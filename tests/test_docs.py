"""The examples, and the code in the README and the manual, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path):
    assert "obust error" in run([sys.executable, example], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "threat.toml").write_text("".join(blocks(page, "toml")), encoding="utf-8")
    commands = [block for block in blocks(page, "sh") if block.startswith(("rhobust", "python examples"))]
    run(["bash", "-ec", "".join(commands)], tmp_path)
    (tmp_path / "page.py").write_text("".join(blocks(page, "python")), encoding="utf-8")
    run([sys.executable, "page.py"], tmp_path)


def test_the_theorem_table_names_real_functions_and_tests():
    source = "".join(
        path.read_text(encoding="utf-8")
        for path in [*ROOT.glob("src/rhobust/theory/**/*.py"), *ROOT.glob("tests/theory/*.py")]
    )
    table = (ROOT / "docs" / "theorems.md").read_text(encoding="utf-8")
    names = [
        name
        for line in table.splitlines()
        if line.startswith("|")
        for name in re.findall(r"`(?:\w+\.)?(\w+)`", line)
    ]
    assert len(names) > 30 and all(re.search(rf"(def|class) {name}\(", source) for name in names)
