"""The manual's examples run, in order, on each page."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, command, tmp_path, monkeypatch, capsys, private_ray):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script, printed = types.ModuleType("__main__"), ""
    for language, text in blocks(page):
        if language == "python":
            (tmp_path / "learner.py").write_text(text)
            exec(compile(text, page.name, "exec"), vars(script))
            printed += capsys.readouterr().out
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("cellgym "):
                assert re.search("Wrote|Next", command(*shlex.split(line, comments=True)[1:]))

    scores = [float(score) for score in re.findall(r"^score (\S+)", printed, re.MULTILINE)]
    if page.name == "own-agent.md":
        assert len(blocks(page)[0][1].splitlines()) < 40
        assert scores[0] > 0.9
    if page.name == "other-libraries.md":
        assert len(scores) == 3
        assert min(scores[:2]) > 0.3
    if page.name == "environment.md":
        assert Image.open("episode.gif").n_frames > 10
        assert Path("videos/rl-video-episode-0.mp4").stat().st_size > 1000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
