"""`plugin new`: writes a package that works as it is, for its author to change."""

import re
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from string import Template

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import write_atomically
from cbmzoo.errors import CbmzooError

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "hooks.py": "$package/__init__.py",
    "method.py": "$package/method.py",
    "dataset.py": "$package/dataset.py",
    "test_plugin.py": "tests/test_plugin.py",
}


@checks_types
def new_plugin(name: str, out: str | Path | None = None) -> Path:
    """Writes an installable package with a method, a dataset and tests, and returns its folder.

    Args:
        name: The method's name. The dataset is called `NAME-shapes`.
        out: The package's folder. The default is `cbmzoo-NAME`.
    """
    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name):
        raise CbmzooError(
            f"'{name}' cannot name a plugin. Use lower-case letters and hyphens, as in my-method."
        )
    if name in {"plugins", "registry", *(entry.name for entry in plugins.offered("method"))}:
        raise CbmzooError(f"The name '{name}' is taken. Choose another.")
    folder = Path(out).expanduser() if out else Path(f"cbmzoo-{name}")
    fields = {"name": name, "package": f"cbmzoo_{name.replace('-', '_')}"}
    targets = {
        source: folder / Template(path).substitute(fields) for source, path in _FILES.items()
    }
    if existing := [path for path in targets.values() if path.exists()]:
        raise CbmzooError(f"{existing[0]} exists already. Choose another --out.")
    # After a failure, half a package would make the next attempt refuse the folder.
    with ExitStack() as undo:
        for source, path in targets.items():
            text = (files(__package__) / "template" / f"{source}.in").read_text(encoding="utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, Template(text).substitute(fields).encode())
            undo.callback(path.unlink)
        undo.pop_all()
    return folder
