"""Python runs this as it starts, so stubs hold in a command, a service and the processes that an agent starts."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path

if __name__ == "sitecustomize":
    folder = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != folder]
    sys.path.append(str(folder.parent))
    importlib.import_module("python_stubs").install()
    sys.path.pop()

    ours = sys.modules.pop(__name__)
    with suppress(ModuleNotFoundError):
        importlib.import_module(__name__)  # the installation's own, which this one would hide
    sys.modules.setdefault(__name__, ours)
