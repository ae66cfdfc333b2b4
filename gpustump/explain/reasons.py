"""The terms that count most against each row."""

from collections.abc import Mapping
from typing import Any

from gpustump.explain.words import feature_name
from gpustump.model.additive import AdditiveModel


def reason_groups(model: AdditiveModel, groups: Any) -> dict[str, list[int]]:
    """Each possible reason's name, and the numbers of the used terms that it adds up, rising.

    `groups` is None, or a dict of lists of columns by the name of their shared reason. Of reasons
    that tie, the one listed first here comes first.
    """
    schema = model.features.schema
    if groups is not None and not isinstance(groups, Mapping):
        raise TypeError("groups must be a dict such as {'grade': ['grade', 'sub_grade']}")
    group_of: dict[int, str] = {}
    for name, columns in (groups or {}).items():
        for column in [columns] if isinstance(columns, str) else columns:
            if group_of.setdefault(schema.find(column, "groups"), str(name)) != str(name):
                raise ValueError(f"groups lists column {column!r} twice; give it one reason")
    reasons: dict[str, list[int]] = {}
    for number, term in model.numbered_terms.items():
        names = [group_of.get(f, feature_name(schema, f)) for f in term.features]
        reasons.setdefault(" & ".join(dict.fromkeys(names)), []).append(number)
    return reasons
