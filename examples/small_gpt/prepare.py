"""Writes the bytes of some of Python's standard library to data/, for train.py."""

import sysconfig
from pathlib import Path

files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
Path("data").mkdir(exist_ok=True)
for split, own in (("train", files[0::3] + files[1::3]), ("val", files[2::3])):
    Path("data", f"{split}.bin").write_bytes(b"".join(file.read_bytes() for file in own))
