"""A table of text, and the ways to write it. The terminal and every report show the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from cbmzoo._helpers.text import latex, markdown


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    words: int = 1
    """How many columns, from the left, hold words. The others hold numbers."""

    def as_markdown(self) -> str:
        rule = ["---" if i < self.words else "---:" for i in range(len(self.header))]
        header, *rows = ([markdown(cell) for cell in row] for row in [self.header, *self.rows])
        lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
        note = ["", markdown(self.note)] if self.note else []
        return "\n".join([f"## {markdown(self.title)}", "", *lines, *note, ""])

    def as_latex(self) -> str:
        """The table in LaTeX, for the packages booktabs and adjustbox."""
        columns = "l" * self.words + "r" * (len(self.header) - self.words)
        header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in [self.header, *self.rows])
        return "\n".join(
            [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{latex(f'{self.title}. {self.note}')}}}",
                r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
                rf"\begin{{tabular}}{{{columns}}}",
                *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
                r"\end{tabular}",
                r"\end{adjustbox}",
                r"\end{table}",
                "",
            ]
        )
