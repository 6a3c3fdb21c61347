"""Make report.png: the first screen of the README's report, as Chromium shows it."""

import os
import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image, ImageOps

HERE = Path(__file__).resolve().parent
SHORTER = "<style>main > :not(.topics), .topics :is(ul, figcaption) { display: none; }</style>"
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--hide-scrollbars", "--window-size=1200,1200",
] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # fmt: skip

(example,) = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "README.md").read_text(encoding="utf-8"), re.DOTALL)

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    exec(example)
    page, shot = Path(folder, "diabetes.html"), Path(folder, "shot.png")
    page.write_text(page.read_text(encoding="utf-8") + SHORTER, encoding="utf-8")
    subprocess.run(["chromium", *FLAGS, f"--user-data-dir={folder}", f"--screenshot={shot}", page.as_uri()], check=True)
    image = Image.open(shot).convert("RGB")
    image = image.crop((0, 0, image.width, ImageOps.invert(image).getbbox()[3] + 16))
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(HERE / "report.png", optimize=True)
