"""What an installation holds."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {"cellgym": "cellgym", "agents": "cellgym/agents", "velocity": "cellgym/velocity"}


def python(script, **options):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
    source, site, expected = tmp_path / "source", tmp_path / "site", set()
    for folder, package in SOURCES.items():
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__", "agents", "velocity"),
        )
        for parent, _, names in os.walk(source / folder):
            expected |= {
                (package / Path(parent, name).relative_to(source / folder)).as_posix()
                for name in names
            }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)
    assert "cellgym/py.typed" in expected

    script = """
import gymnasium as gym
gym.make("cellgym:CellFate-v0").reset()
import cellgym, cellgym.agents
cellgym.pl.report(cellgym.fate(cellgym.simulate(300), root="Stem"))
print(cellgym.agents.__file__)
"""
    found = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert Path(found).is_relative_to(site) and (tmp_path / "report.html").stat().st_size > 5000
