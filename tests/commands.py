"""Running the installed commands in this process."""

from importlib.metadata import distribution

import pytest

COMMANDS = {entry.name: entry for entry in distribution("octnnunet").entry_points.select(group="console_scripts")}


def run(line, *paths):
    name, *arguments = line.split()
    COMMANDS[f"octnnunet_{name}"].load()([*arguments, *map(str, paths)])


def refusal(capsys, line):
    with pytest.raises(SystemExit) as stop:
        run(line)
    assert stop.value.code == 1
    return capsys.readouterr().err
