"""Makes network.png, by running the examples of docs/networks.md: python docs/images/make_network.py"""

import os
import re
import shutil
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
page = (HERE.parent / "networks.md").read_text(encoding="utf-8")
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    exec("".join(re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)), {})
    shutil.copy("network.png", HERE)
    os.chdir(HERE)
