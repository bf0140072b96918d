"""Fail if `mindeye_mem/` is not what the notebooks export, counting modules that deleted notebooks left behind."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def modules(root: Path) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for path in (root / "mindeye_mem").rglob("*.py")}


with tempfile.TemporaryDirectory() as folder:
    fresh = Path(folder)
    shutil.copytree("nbs", fresh / "nbs")
    shutil.copy("settings.ini", fresh)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=fresh, check=True)
    expected, found = modules(fresh), modules(Path())

stale = sorted(str(path) for path in expected.keys() | found.keys() if expected.get(path) != found.get(path))
if stale or not expected:
    sys.exit(f"The export differs from the notebooks in: {', '.join(stale)}. Run `make export`, and delete leftovers.")
print(f"{len(found)} modules match their notebooks.")
