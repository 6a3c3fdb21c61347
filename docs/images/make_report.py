"""Make report.png: a report on simulated genes, less its details, as Chromium shows it."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import parsimon as pm

SHORTER = """<style>
body { padding-top: 1rem; }
h2, main > :is(h3, ul, p), pre, details, figcaption, tr:nth-child(n + 8), figure:nth-child(n + 3) { display: none; }
table { width: 100%; }
</style>"""
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--hide-scrollbars", "--window-size=900,1200",
] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # fmt: skip

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(150, 1000)) + 0.5 * rng.normal(size=(150, 1)), columns=range(1, 1001)).add_prefix(
    "gene"
)
truth = pd.Series({"gene17": 2.0, "gene256": -1.5, "gene512": 1.2, "gene730": -1.0, "gene999": 0.8})
y = (X[truth.index] @ truth + rng.normal(size=len(X))).rename("yield")

with tempfile.TemporaryDirectory() as folder:
    page, shot = Path(folder, "report.html"), Path(folder, "shot.png")
    pm.report(pm.SparseRegressor(standardize=True).fit(X, y), X, y, page)
    page.write_text(page.read_text(encoding="utf-8") + SHORTER, encoding="utf-8")
    subprocess.run(["chromium", *FLAGS, f"--user-data-dir={folder}", f"--screenshot={shot}", page.as_uri()], check=True)
    image = Image.open(shot).convert("RGB")
    image = image.crop((0, 0, image.width, ImageOps.invert(image).getbbox()[3] + 16))
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(Path(__file__).with_name("report.png"), optimize=True)
