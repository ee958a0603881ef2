"""The number of objects per image and class, as a table, JSON Lines or CSV."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO
lazy import csv

from haarvest.batch.results import Record, TextFormat, escape_formula, join_cells, write_records


def count_objects(record: Record, labels: Sequence[str]) -> Record:
    """Return the counts of a record. Detections with the same box are one object, of the most confident class."""
    if "error" in record:
        return {"image": record["image"], "error": record["error"]}
    objects = {(*row["xyxy"], row.get("angle")): row["label"] for row in reversed(record["detections"])}
    counts = Counter(objects.values())
    return {"image": record["image"], "counts": {label: counts[label] for label in labels}, "total": len(objects)}


def _write_table(rows: Iterable[Record], labels: Sequence[str], stream: IO[str]) -> None:
    names = [*labels, *["total"] * (len(labels) > 1)]

    def write_row(values: Sequence[object], image: str) -> None:
        cells = [str(value).rjust(max(5, len(name))) for name, value in zip(names, values, strict=False)]
        stream.write(join_cells([*cells, image]))

    totals, row_count = [0] * (len(labels) + 1), 0
    for row_count, row in enumerate(rows, 1):
        if row_count == 1:
            write_row(names, "image")
        if "error" in row:
            write_row(["-"] * len(names), f"{row['image']} (error)")
        else:
            write_row(values := [*row["counts"].values(), row["total"]], row["image"])
            totals = [total + value for total, value in zip(totals, values, strict=True)]
    if row_count > 1:
        write_row(totals, "(all images)")


def write_counts(records: Iterable[Record], text_format: TextFormat, labels: Sequence[str], stream: IO[str]) -> None:
    """Write one row per record, with a count for each of `labels`. Only the table ends with a row of sums."""
    rows = (count_objects(record, labels) for record in records)
    if text_format == "jsonl":
        write_records(rows, text_format, (), stream)
    elif text_format == "table":
        _write_table(rows, labels, stream)
    else:
        writer = csv.writer(stream)
        writer.writerow(map(escape_formula, ["image", *labels, "total", "error"]))
        for row in rows:
            counts = map(row.get("counts", {}).get, labels)
            writer.writerow(map(escape_formula, [row["image"], *counts, row.get("total"), row.get("error")]))
