"""The commands of the manual's pages, run as they stand there. What a page shows of their output must come."""

import re

import pytest
from support.lab import run, write
from support.running import REPOSITORY, until

FILE = re.compile(r"ave\s+this\s+as\s+`(.+?)`[^`]*```\w+\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)


def words_of(text):
    """Without figures, units and paths, which differ from run to run."""
    return re.findall(r"(?<!\S)[A-Za-z][A-Za-z:-]{3,}(?!\S)", text)


@pytest.mark.lab(2)
@pytest.mark.parametrize("page", ["getting-started/first-job", "guides/moving-over"])
def test_a_page_does_what_it_shows(page):
    text = (REPOSITORY / f"docs/{page}.md").read_text()
    for name, content in FILE.findall(text):
        write(name, content)
    for command, shown in (commands := COMMAND.findall(text)):
        if command == "rayrig ls":  # a reader takes longer to type it than the job takes to start
            until(lambda: "running" in run("rayrig ls", "login").succeeds().out, "the job to run")
        script = run(f"{{ {command}; }} 2>&1", "login")
        assert bool(script.wait()) == ("rayrig: error" in shown), script
        print(f"$ {command}\n{script.out}", end="")
        assert [it for it in words_of(shown) if it not in script.out] == [], script
    assert commands
