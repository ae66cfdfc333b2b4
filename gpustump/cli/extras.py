"""The libraries of the `cli` extra, imported on first use so that `explain` needs neither."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["duckdb", "pa", "pc", "pcsv"]


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module probe for such names.
            raise AttributeError(name)
        try:
            return getattr(import_module(self._module), name)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"reading tables needs {error.name}, which is in gpustump's cli extra; "
                'install it with pip install ".[cli]"'
            ) from error


if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as pcsv
else:
    duckdb = _OnFirstUse("duckdb")
    pa = _OnFirstUse("pyarrow")
    pc = _OnFirstUse("pyarrow.compute")
    pcsv = _OnFirstUse("pyarrow.csv")
