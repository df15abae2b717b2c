import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import tilewise


def test_python_has_no_import_cycle():
    """Imports inside functions count too."""
    package = Path(tilewise.__file__).parent
    modules = {
        ".".join(path.relative_to(package.parent).parts)
        .split(".py")[0]
        .removesuffix(".__init__"): path
        for path in package.rglob("*.py*")
        if path.suffix != ".pyc"
    }
    assert len(modules) > 50
    imports = defaultdict(set)
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                wanted = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {one if one in modules else node.module for one in wanted}
    graphlib.TopologicalSorter(imports).prepare()
