"""`import lbann` finds this file in a process that has its folder on PYTHONPATH."""

import importlib
import sys
from pathlib import Path

# The parent process may have found Tilewise through its own sys.path.
if (_root := str(Path(__file__).parents[3])) not in sys.path:
    sys.path.append(_root)
# The package then registers itself under this name.
del sys.modules[__name__]
sys.modules[__name__] = importlib.import_module("tilewise.lbann")
