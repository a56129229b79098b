"""pandas DataFrames in and out. pandas is imported only when one is asked for."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import pandas

type DataFrame = pandas.DataFrame
_MAX_ROWS = 30


@runtime_checkable
class Frame(Protocol):
    """Stands for `pandas.DataFrame` where an argument is checked."""

    @property
    def columns(self) -> Any: ...

    def reset_index(self, *arguments: Any, **keywords: Any) -> Any: ...


def frame(header: Sequence[str], rows: Iterable[Sequence[object]]) -> DataFrame:
    import pandas

    return pandas.DataFrame(list(rows), columns=list(header))


def notebook_html(
    title: str, *tables: DataFrame, notes: Iterable[str] = (), cautions: Iterable[str] = ()
) -> str:
    """Renders a result for a notebook. The CSS classes keep MathJax from reading `$` in names."""
    parts = [
        f"<p><strong>{escape(title)}</strong></p>",
        *(f"<p>Caution: {escape(caution)}</p>" for caution in cautions),
        *(
            table.to_html(index=False, na_rep="", float_format="{:.3f}".format, max_rows=_MAX_ROWS)
            for table in tables
            if len(table)
        ),
        *(f"<p>{escape(note)}</p>" for note in notes),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def index_of(value: Any) -> Any:
    """The row labels of a DataFrame or a Series. None for anything else."""
    return value.index if hasattr(value, "iloc") else None
