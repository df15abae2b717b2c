"""Collects the licences of what the wheel bundles, from the conda packages that it came in."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

# Their headers are compiled into Tilewise's own binaries.
COMPILED_IN = ["cli11", "nanobind", "nlohmann_json"]
PREFACE = """\
The wheel has code from these conda-forge packages, whose recipes name the sources. Each folder here
has a package's licences. The libraries in tilewise/lib are stripped, and their files and symbols
are renamed by tools/wheel/vendor.py of Tilewise's source. ICU's tables are left out.

"""


def texts_of(package: dict[str, Any], environment: Path) -> list[Path]:
    kept = Path(package["extracted_package_dir"], "info/licenses").rglob("*")
    installed = [environment / x for x in package["files"] if x.startswith("share/licenses/")]
    return [file for file in (*kept, *installed) if file.is_file()]


def copy_licences(libraries: list[Path], environment: Path, folder: Path) -> None:
    packages = [json.loads(x.read_text()) for x in sorted(environment.glob("conda-meta/*.json"))]
    wanted = {str(library.relative_to(environment)) for library in libraries}
    used = [x for x in packages if x["name"] in COMPILED_IN or wanted.intersection(x["files"])]
    if unowned := wanted.difference(*(x["files"] for x in used)):
        sys.exit(f"error: no package has {min(unowned)}, so its licence is unknown.")
    for package in used:
        if not (texts := texts_of(package, environment)):
            sys.exit(
                f"error: conda's cache has no licence of {package['name']}. Delete {environment}, "
                "which the next build then installs again."
            )
        for text in texts:
            name = text.as_posix().rpartition("/licenses/")[2]
            (folder / package["name"] / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(text, folder / package["name"] / name)
    rows = (f"{x['name']} {x['version']} ({x['build']}): {x['license']}\n" for x in used)
    (folder / "README.txt").write_text(PREFACE + "".join(rows))
