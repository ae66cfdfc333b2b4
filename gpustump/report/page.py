"""One page about a model and some rows, for a reviewer to read and sign."""

import html
import math
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, resources
from itertools import groupby
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpustump.additive.losses import Pinball
from gpustump.atomic import replacing
from gpustump.backends.threads import Threads
from gpustump.inputs.columns import Column
from gpustump.model.words import figure_of
from gpustump.report.canvas import COLOURS, short
from gpustump.report.charts import page_style, performance_charts, term_chart
from gpustump.report.groups import number_in_full
from gpustump.report.subject import Subject
from gpustump.report.tables import Table, Tabulator
from gpustump.scorecard.card import Scale, Scorecard
from gpustump.scorecard.monitoring import NewRows

_MOST_CARD_LINES = 250
_APPROVAL_SHARES = 0.5, 0.7, 0.9


@dataclass(frozen=True)
class Settings:
    """An estimator's name and parameters, each as Python would spell it."""

    estimator: str
    version: str  # of gpustump
    chosen: dict[str, str]
    defaults: dict[str, str]

    @classmethod
    def of(
        cls, name: str, version: str, given: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> "Settings":
        """Those that differ from their default are the chosen ones."""
        texts = {key: repr(value) for key, value in given.items()}
        same = {key: text for key, text in texts.items() if text == repr(defaults.get(key))}
        chosen = {key: text for key, text in texts.items() if key not in same}
        return cls(name, version, chosen, same)


class Report:
    """How a model ranks and fits some rows. It keeps sums over groups of them, and no row.

    Attributes
    ----------
    metrics : dict
        The headline figures by name. One that these rows leave undefined is NaN.
    """

    def __init__(
        self,
        subject: Subject,
        settings: Settings,
        rows: NewRows,
        segments: Mapping[str, Column],
        n_jobs: int | None,
    ) -> None:
        self._subject, self._settings = subject, settings
        with closing(Threads(n_jobs)) as threads:
            tabulator = Tabulator(subject, rows, threads.map)
            self._tables, self._totals = tabulator.tables(segments), tabulator.totals()
        self.metrics = {line["metric"]: line["value"] for line in self._tables["metrics"]}
        of_score = [line["psi"] for line in self._tables["stability"] if line["column"] is None]
        self.metrics["score_psi"] = max(of_score, default=math.nan)

    @property
    def tables(self) -> dict[str, Any]:
        """Every table by its name, as a pandas frame."""
        return {name: self.to_frame(name) for name in [*self._tables, "scorecard"]}

    def to_frame(self, table: str, library: str = "pandas") -> Any:
        """One of `tables`, as a "pandas", "polars" or "pyarrow" table."""
        if table == "scorecard":
            return self._card.to_frame(library)
        if table not in self._tables:
            raise ValueError(f"table must be one of {[*self._tables, 'scorecard']}, not {table!r}")
        lines = self._tables[table]
        columns = {name: [line[name] for line in lines] for name in (lines[0] if lines else ())}
        return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one HTML file, which needs no network. It is replaced in one step."""
        page = self._page.encode()
        with replacing(Path(path)) as file:
            file.write(page)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.4g}" for name, value in self.metrics.items())
        return f"Report({figures})"

    def _repr_html_(self) -> str:
        """In a frame of its own, the page and the notebook cannot restyle each other."""
        style, page = "width: 100%; height: 48rem; border: 1px solid #ccc", html.escape(self._page)
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'

    @cached_property
    def _card(self) -> Scorecard:
        return Scorecard(self._subject.model, self._subject.points, self._subject.good)

    @cached_property
    def _page(self) -> str:
        template, subject, tables = _template(), self._subject, self._tables
        model = subject.model
        with page_style():
            charts = performance_charts(subject, tables["calibration"])
            main_terms = model.ranked_terms(subject.outputs)[: subject.n_terms_shown]
            plots = [term_chart(subject, number) for number in main_terms]
        # Counting the different scores spares a long card the work of being put into words.
        fewest_lines = sum(len(np.unique(term.scores)) - 1 for term in model.terms)
        is_short = fewest_lines <= _MOST_CARD_LINES and len(self._card) <= _MOST_CARD_LINES
        has_rating_table = is_short and subject.unit == "factor"
        return template.render(
            digest=model.digest,
            settings=self._settings,
            subject=subject,
            model=model,
            n_training_rows=model.features.class_sizes.sum() * model.fitted_with.weight_unit,
            shown_labels=[subject.labels[output] for output in subject.outputs],
            colours=COLOURS,
            is_quantile=isinstance(subject.loss, Pinball),
            totals=self._totals,
            tables=tables,
            metrics=self.metrics,
            charts=charts,
            plots=plots,
            card=self._card if is_short else None,
            rating_table=Scorecard(model, reference="largest") if has_rating_table else None,
            scale=Scale.of(model, subject.points, subject.good),
            usual_cut_offs=_usual_cut_offs(tables.get("cut_offs", [])),
        )


def _template() -> Any:
    try:
        jinja2, _ = import_module("jinja2"), import_module("matplotlib")
    except ImportError as error:
        raise ImportError(
            f'the page needs {error.name}; install the plot extra: pip install ".[plot]"'
        ) from error
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "figure": lambda number, sign="": figure_of(number, sign) or "\N{EN DASH}",
        "decimal": lambda number, digits=3: _or_dash(number, f"z,.{digits}f"),
        "percent": _percent,
        "count": lambda size: f"{size:,.0f}" if size >= 10 else f"{size:.2g}",
        "in_full": number_in_full,
        "text": lambda text, length=300: short(text, length),
        "as_class": lambda label: short(label if isinstance(label, str) else f"class {label}"),
        "runs": _runs,
    }
    environment.tests["known"] = lambda number: number is not None and not math.isnan(number)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(page)


def _or_dash(number: float, style: str) -> str:
    return "\N{EN DASH}" if math.isnan(number) else format(number, style)


def _percent(share: float) -> str:
    """A rare outcome keeps two digits."""
    digits = 1 - math.floor(math.log10(100 * share)) if 1e-9 < share < 0.01 else 1
    return _or_dash(share, f"z.{digits}%")


def _runs(lines: Any, *fields: str) -> list[list[Any]]:
    """The runs of lines that agree in these fields. Jinja's `groupby` would sort them."""

    def key(line: Any) -> list[Any]:
        values = line if isinstance(line, dict) else vars(line)
        return [values.get(field) for field in fields]

    return [list(run) for _, run in groupby(lines, key)]


def _usual_cut_offs(cut_offs: Table) -> Table:
    """Those at which the page compares the segments' shares approved."""
    shares = np.array([line["approved"] for line in cut_offs])
    places = {int(np.abs(shares - share).argmin()) for share in _APPROVAL_SHARES if cut_offs}
    return [cut_offs[place] for place in sorted(places)]
