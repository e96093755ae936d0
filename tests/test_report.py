"""The page, in a real browser, and the plots that it is made of."""

import html
import json
import os
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import small_tissue
from matplotlib.figure import Figure

from cellgym import InputError, fate, pl, tl

HOSTILE = "</script><img src=x onerror=document.title='ran'>"
NAMES = {"Fate A": HOSTILE, "Fate B": "=1+$x^$", "Fate C": "_β/γ, {{ 7*7 }}"}

# Picks each map, hovers over one cell, and leaves its findings in the page.
PROBE = """<script>
addEventListener("load", () => {
  const found = {title: document.title, hovers: {}, pictures: new Set(), errors};
  const box = canvas.getBoundingClientRect(), zoom = box.width / canvas.width;
  for (const option of menu.options) {
    option.selected = true;
    menu.dispatchEvent(new Event("change"));
    const at = {clientX: box.left + points[0][0] * zoom, clientY: box.top + points[0][1] * zoom};
    canvas.dispatchEvent(new MouseEvent("mousemove", at));
    found.hovers[option.text] = hover.textContent;
    found.pictures.add(canvas.toDataURL());
  }
  found.pictures = found.pictures.size;
  found.images = [...document.images].map((image) => image.naturalWidth);
  found.sections = [...document.querySelectorAll("h2")].map((heading) => heading.id);
  const names = document.querySelectorAll("#decision-points td:first-child");
  found.lineages = [...names].map((name) => name.textContent);
  found.requests = performance.getEntriesByType("resource").length;
  document.body.replaceChildren(document.createElement("pre"));
  document.body.firstChild.textContent = JSON.stringify(found);
});
</script>"""
LISTENER = "<script>const errors = []; onerror = (message) => errors.push(message)</script>"


def awkward_tissue():
    adata = small_tissue().copy()
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(NAMES)
    adata.obs["mouse"] = np.arange(900) % 4
    adata.obs["arm"] = np.where(adata.obs["mouse"] < 2, "<b>KO</b>", "@control")
    return adata


@cache
def analysed():
    adata = fate(awkward_tissue(), root="Stem", lineages=NAMES.values(), genes="gene13", grid=25)
    tl.analyse(adata, condition_key="arm", sample_key="mouse")
    return adata


def in_browser(file):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    file.write_text(file.read_text().replace("<body>", "<body>" + LISTENER) + PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync window-size=1200,1000 dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    options = [f"--{flag}" for flag in flags.split()] + [
        f"--user-data-dir={file.parent / 'profile'}"
    ]
    done = subprocess.run(
        [browser, *options, file.as_uri()], capture_output=True, text=True, timeout=120
    )
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", done.stdout)[1]))


def test_the_page_works_in_a_browser_and_labels_stay_text(tmp_path):
    adata = analysed()
    pl.report(adata, tmp_path / "report.html")
    found = in_browser(tmp_path / "report.html")
    assert (found["title"], found["errors"], found["requests"]) == ("Cell fate report", [], 0)
    assert found["sections"] == [
        "maps",
        "decisions",
        "trends",
        "drivers",
        "conditions",
        "trust",
        "settings",
    ]
    assert found["lineages"] == list(NAMES.values())
    assert len(found["images"]) > 15 and min(found["images"]) > 500
    assert found["pictures"] == len(found["hovers"]) > 20

    cell, cluster, _, value = found["hovers"][f"{HOSTILE}: decision"].split("\n")
    assert cluster == adata.obs["cell_type"][cell]
    expected = adata[cell].obsm["cellgym_decision"][0, 0]
    assert float(value.split()[-1]) == pytest.approx(expected, abs=0.008)
    assert "gene13: expression" in found["hovers"]


def test_a_result_with_no_analyses_has_a_page_too(tissue, tmp_path):
    pl.report(fate(tissue, root="Stem", genes="gene1"), tmp_path / "report.html")
    found = in_browser(tmp_path / "report.html")
    assert (found["sections"], found["errors"]) == (["maps", "trust", "settings"], [])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("embedding", ["fate", NAMES["Fate B"]]),
        ("embedding", ["clusters"]),
        ("decision_points", []),
        ("commitment", []),
        ("trajectories", []),
        ("trends", ["contribution"]),
        ("weighted_pseudotime", []),
        ("drivers", [NAMES["Fate B"]]),
        ("agreement", []),
        ("conditions", ["decision", NAMES["Fate B"]]),
        ("stability", []),
    ],
)
def test_each_plot_draws_on_the_axes_given(name, arguments):
    ax = Figure().subplots()
    assert getattr(pl, name)(analysed(), *arguments, ax=ax) is ax
    assert ax.has_data()
    ax.figure.draw_without_rendering()  # a label read as a formula would raise


def test_the_page_warns_only_of_results_that_changed(tissue, tmp_path):
    tissue.obsm["X_noise"] = np.random.default_rng(0).random((900, 2))
    fate(tissue, root="Stem", genes="gene1")
    for embeddings, verdict in [([], "No result changed"), (["noise"], "changed a good deal")]:
        tl.stability(tissue, resamples=1, grids=[], embeddings=embeddings)
        pl.report(tissue, tmp_path / "report.html")
        assert verdict in (tmp_path / "report.html").read_text()


def test_a_plot_names_the_analysis_that_it_needs(tissue):
    with pytest.raises(InputError, match=r"run cellgym\.tl\.decision_points"):
        pl.commitment(fate(tissue, root="Stem"))


def test_run_writes_every_table_and_no_formula(command, tmp_path):
    awkward_tissue().write_h5ad(tmp_path / "cells.h5ad")
    task = [tmp_path / "cells.h5ad", "--root", "Stem", "--grid", 20, "--out", tmp_path / "out"]
    command("run", *task, "--condition", "arm", "--sample", "mouse", "--also-embedding", "pca")
    tables = {file.stem: pd.read_csv(file) for file in (tmp_path / "out").glob("*.csv")}
    assert len(tables) == 14
    assert set(tables["drivers"]["lineage"]) == {HOSTILE, "'=1+$x^$", NAMES["Fate C"]}
    assert set(tables["conditions"][["condition", "reference"]].iloc[0]) == {
        "<b>KO</b>",
        "'@control",
    }
    assert "embedding" in set(tables["stability"]["change"])
    for table in tables.values():
        text = pd.concat(
            [table.select_dtypes(exclude=["number", "bool"]).stack(), table.columns.to_series()]
        )
        assert not text.str.match("[=@]").any()
