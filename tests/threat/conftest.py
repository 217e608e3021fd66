import json
import shutil
import sys
from pathlib import Path

import pytest

from rhobust.cli import main


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Runs a command beside copies of the files here. It gives the JSON or the output, or the error message."""
    shutil.copytree(Path(__file__).parent / "files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # main replaces it

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["rhobust", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, command.messages = capfd.readouterr()
        command.messages = " ".join(command.messages.split())
        assert ended.value.code == status, command.messages
        return command.messages if status else json.loads(out) if "--json" in line else out

    return command
