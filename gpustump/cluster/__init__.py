"""Training and scoring on Dask collections. Nothing imports this until it is given one."""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ImportError(
        "Dask input needs dask.distributed; install gpustump's dask extra", name="distributed"
    )
