"""Hatchling's build hook. It lets `./run` build, so pip needs no compiler and no library."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("error: Tilewise has no editable install. Use './run exec' instead.")
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(self.scratch.name)
        # pip isolates a build through PYTHONPATH, which would hide the environment's packages.
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        stage = ["python", "-B", f"{self.root}/tools/wheel/stage.py", str(folder)]
        subprocess.run(["bash", f"{self.root}/run", "exec", *stage], env=variables, check=True)
        licences = f"tilewise-{self.metadata.version}.dist-info/licenses/bundled"
        build_data["force_include"] |= {
            str(folder / "tilewise"): "tilewise",
            str(folder / "licences"): licences,
        }
        build_data |= {"tag": (folder / "tag").read_text(), "pure_python": False}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
