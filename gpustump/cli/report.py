"""What `fit` prints: the table as it was read, and how good the model is."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import log_loss, roc_auc_score

from gpustump.adaboost import AdaBoostClassifier
from gpustump.boosting.by_class import RowsByClass
from gpustump.cli.extras import pa, pc
from gpustump.cli.tables.kinds import Kind
from gpustump.cli.tables.training import TrainingFile
from gpustump.cli.terminal import counted, listing, print_section
from gpustump.data.arrays import Floats
from gpustump.data.labels import read_labels

_MOST_LINES = 50
_TOP = 10
_BAR = 40


def print_columns(path: Path, rows: TrainingFile, examples: RowsByClass) -> None:
    """Print how the file was read, so that a misreading shows before the fit."""
    names = list(rows.kinds)
    # In a wide table, the columns that are not plain numbers are the ones to check.
    shown = sorted(names, key=lambda name: rows.kinds[name] == "number")[:_MOST_LINES]
    lines = [
        [name, _kind_and_unit(rows, name), *_describe(rows.features[name], rows.kinds[name])]
        for name in names
        if name in shown
    ]
    if hidden := sorted({rows.kinds[name] for name in names if name not in shown}):
        lines.append([f"and {len(names) - len(shown):,} more", ", ".join(hidden), "", ""])
    lines += [[name, "unused", "", reason] for name, reason in rows.unused.items()]

    sizes = zip(examples.classes.tolist(), np.diff(examples.bounds).tolist(), strict=True)
    classes = [f"{label!r} ({size:,})" for label, size in sizes]
    summary = ", ".join(classes) if len(classes) <= 4 else f"{len(classes)} classes"
    lines.append([rows.target, "target", "", summary])
    print_section(f"Read {counted(len(rows.labels), 'row')} of {path} ({rows.reading})", lines)


def _kind_and_unit(rows: TrainingFile, name: str) -> str:
    unit = rows.notes.units.get(name)
    return f"{rows.kinds[name]} ({unit})" if unit else rows.kinds[name]


def _describe(column: pa.ChunkedArray, kind: Kind) -> tuple[str, str]:
    n_missing = pc.sum(column.is_null(nan_is_null=True)).as_py()
    missing = f"{n_missing:,} missing" if n_missing else ""
    if kind in ("text", "code"):
        labels = column.chunk(0).dictionary
        examples = listing([label.as_py() for label in labels[:3]], width=20)
        return missing, f"{counted(len(labels), 'value')}: {examples}" + ", ..." * (len(labels) > 3)
    if kind == "boolean":
        return missing, ""
    if kind == "duration":
        ends = [end.cast(column.type) for end in pc.min_max(column.cast(pa.int64())).values()]
    elif pa.types.is_floating(column.type):  # NumPy is ten times as fast as Arrow here.
        ends = [pa.scalar(end.reduce(column.to_numpy())) for end in (np.fmin, np.fmax)]
    else:
        ends = list(pc.min_max(column).values())
    if kind == "date":
        return missing, " to ".join(str(end.cast(pa.string()))[:10] for end in ends)
    form = ".7g" if kind == "number" else ""
    return missing, " to ".join(format(end.as_py(), form) for end in ends)


def print_metrics(
    held_out: TrainingFile, classes: NDArray[Any], probabilities: Floats, n_fitted: int
) -> None:
    """Print accuracy, AUC and log loss, beside what the class shares alone would score."""
    truth = read_labels(held_out.labels, len(probabilities)).recode(classes, "the target").codes
    weights = None if held_out.weights is None else held_out.weights.to_numpy()
    shares = np.bincount(truth, weights, len(classes))
    shares = shares / shares.sum()
    present = np.flatnonzero(shares)

    accuracy = np.average(probabilities.argmax(axis=1) == truth, weights=weights)
    loss = log_loss(truth, probabilities, sample_weight=weights, labels=range(len(classes)))
    entropy = abs(shares[present] @ np.log(shares[present]))
    auc = ["AUC", "none", "(it needs two classes among these rows)"]
    if len(present) > 1:
        areas = [
            roc_auc_score(truth == code, probabilities[:, code], sample_weight=weights)
            for code in (present[1:] if len(classes) == 2 else present)
        ]
        auc[1:] = f"{np.mean(areas):.4f}", "(mean over classes)" if len(classes) > 2 else ""
    print_section(
        f"Scores on {counted(len(truth), 'held-out row')}, after fitting on the other {n_fitted:,}",
        [
            ["accuracy", f"{accuracy:.4f}", f"({shares.max():.4f} with no model)"],
            auc,
            ["log loss", f"{loss:.4f}", f"({entropy:.4f} with no model)"],
        ],
    )


def print_top_features(model: AdaBoostClassifier) -> None:
    """Print the features with the largest shares of importance."""
    shares, names = model.feature_importances_, model.feature_names_in_
    top = [feature for feature in np.argsort(-shares, kind="stable")[:_TOP] if shares[feature]]
    lines = [[names[f], f"{shares[f]:6.1%}", "#" * round(_BAR * shares[f])] for f in top]
    print_section("Top features", lines or [["none: no column tells the classes apart"]])
