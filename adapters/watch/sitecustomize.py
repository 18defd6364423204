"""Python runs this as it starts, since `trainmark watch` puts its folder first on PYTHONPATH.

It must do no harm in any Python 3, and so uses no recent syntax.
"""

import importlib.util
import os
import sys
from typing import Any

FOLDER = os.path.dirname(__file__)  # noqa: PTH120


def add_hooks(module: Any) -> None:
    try:
        spec: Any = importlib.util.spec_from_file_location("trainmark_hooks", FOLDER + "/hooks.py")
        if spec.name not in sys.modules:
            hooks = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(hooks)
        sys.modules[spec.name].add_to(module)
    except Exception:
        # The record then says that no steps were seen.
        pass


class AfterImport:
    """Lets the other finders find these modules, and adds the hooks once each has run."""

    NAMES = ("torch", "horovod.torch.optimizer")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.NAMES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        # Only a file's loader serves that one module alone.
        if not hasattr(getattr(spec, "loader", None), "path"):
            return spec
        run = spec.loader.exec_module

        def run_and_hook(module: Any) -> None:
            spec.loader.exec_module = run
            run(module)
            add_hooks(module)

        spec.loader.exec_module = run_and_hook
        return spec


def give_way() -> None:
    """To the sitecustomize that would have run without this one."""
    sys.path[:] = [place for place in sys.path if place != FOLDER]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = ours


sys.meta_path.insert(0, AfterImport())
give_way()
