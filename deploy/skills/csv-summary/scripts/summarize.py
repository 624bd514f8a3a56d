#!/usr/bin/env python3
"""Summarize the columns of a CSV or TSV file. Usage: summarize.py FILE [COLUMN...]"""

from __future__ import annotations

import codecs
import csv
import re
import sys
from collections import Counter
from pathlib import Path

EMPTY = {"", "na", "n/a", "nan", "null", "none"}
NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
MAX_DISTINCT = 10_000


class Column:
    """Running figures, so that a file of any length needs little memory."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: Counter[str] = Counter()
        self.empty = self.filled = self.numbers = self.dates = 0
        self.total, self.low, self.high = 0.0, float("inf"), float("-inf")
        self.first, self.last = "9999", ""

    def add(self, cell: str) -> None:
        if cell.lower() in EMPTY:
            self.empty += 1
            return
        self.filled += 1
        if cell in self.values or len(self.values) <= MAX_DISTINCT:
            self.values[cell] += 1
        if NUMBER.fullmatch(cell):
            number = float(cell)
            self.numbers += 1
            self.total += number
            self.low, self.high = min(self.low, number), max(self.high, number)
        elif DATE.fullmatch(cell):
            self.dates += 1
            self.first, self.last = min(self.first, cell), max(self.last, cell)

    def __str__(self) -> str:
        if not self.filled:
            facts = "no values"
        elif self.numbers == self.filled:
            mean = self.total / self.filled
            facts = f"number, {self.low:.12g} to {self.high:.12g}, sum {self.total:.12g}, mean {mean:.6g}"
        elif self.dates == self.filled:
            facts = f"date, {self.first} to {self.last}"
        else:
            distinct = f"over {MAX_DISTINCT}" if len(self.values) > MAX_DISTINCT else len(self.values)
            common = ", ".join(f"{value[:40]!r} x{count}" for value, count in self.values.most_common(3))
            facts = f"text, {distinct} distinct, commonest {common}"
        return f"{self.name}: {facts}" + (f", {self.empty} empty" if self.empty else "")


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def summarize(path: Path, wanted: list[str]) -> list[str]:
    with path.open(encoding=encoding_of(path), errors="replace", newline="") as file:
        header_line = next((line for line in file if line.strip()), "")
        separator = max(",;\t|", key=re.sub(r'"[^"]*"', "", header_line).count)
        file.seek(0)
        reader = csv.reader(file, delimiter=separator)
        rows = (row for row in reader if any(cell.strip() for cell in row))
        columns = [Column(name.strip()) for name in next(rows, [])]
        names = [column.name for column in columns]
        for name in wanted:
            if name not in names:
                sys.exit(f"{path} has no column {name!r}; its columns are {', '.join(names)}")
        count = ragged = first_ragged = 0
        for row in rows:
            count += 1
            if len(row) != len(columns):
                ragged += 1
                first_ragged = first_ragged or reader.line_num
            for index, column in enumerate(columns):
                column.add(row[index].strip() if index < len(row) else "")
    lines = [f"{count} rows, {len(columns)} columns, separated by {separator!r}"]
    if ragged:
        lines.append(f"{ragged} rows of the wrong length, first at line {first_ragged}")
    return lines + [str(column) for column in columns if not wanted or column.name in wanted]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        print("\n".join(summarize(Path(sys.argv[1]), sys.argv[2:])))
    except (OSError, csv.Error) as error:
        sys.exit(f"cannot read {sys.argv[1]}: {error}")
