"""A model inside a pickle: the plain data of its file, or the objects of version 1."""

from typing import Any

from gpustump.export.format.file import VERSION, read_model, write_model
from gpustump.export.format.models import from_version_1
from gpustump.export.old_pickles import OldObject
from gpustump.model.history import History, Stump


def pack_model(estimator: str, model: Any) -> dict[str, Any]:
    """The classes stay an array, since a pickle can hold labels of types that a file cannot."""
    return {"version": VERSION, "classes": model.classes, **write_model(estimator, model)}


def unpack_model(estimator: str, packed: Any) -> Any:
    """The model that `pack_model` was given, or that version 1 pickled."""
    if isinstance(packed, OldObject):
        packed = pack_model(estimator, _boosted_version_1(packed))
    elif not isinstance(packed, dict):  # A tree of version 1.
        packed = pack_model(estimator, packed)
    if packed["version"] > VERSION:
        raise ValueError("the pickle was written by a newer gpustump; upgrade gpustump")
    return read_model(estimator, packed, packed["classes"])


def _boosted_version_1(old: OldObject) -> Any:
    stumps = [[Stump(*stump.fields) for stump in own] for own in old.stumps]
    history = History(stumps, old.shift)
    return from_version_1(old.classes, old.additive.features, history, old.probability_scale)
