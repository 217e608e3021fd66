"""Excel and OpenDocument files."""

import io
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError

from rhobust._utils.errors import InputError, choices, listing
from rhobust.io.cells import Cells
from rhobust.io.header import Grid, Wanted, find_outline


def read_spreadsheet(data: bytes, sheet: str | None, wanted: Wanted) -> Grid:
    """The table on one sheet, by default the first that holds one. An error such as #DIV/0! is a missing cell."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"It has no sheet {sheet!r}. {choices(sheet, book.sheet_names)}")
        names = [sheet] if sheet else book.sheet_names
        pages = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise InputError(f"It cannot be read as a spreadsheet: {error}.") from None
    used = [name for name, page in pages.items() if page.height > 1] or list(pages)
    used.sort(key=lambda name: pages[name].width <= 1)  # one column is more likely a cover than a table
    errors: list[tuple[int, str]] = []

    def rows() -> Iterator[tuple[int, list[Any]]]:
        page: list[list[Any]] = pages[used[0]].to_python(skip_empty_area=False, preserve_errors=True)
        for line, row in enumerate(page, start=1):
            errors.extend((line, cell.value) for cell in row if isinstance(cell, CellError))
            yield line, ["NA" if isinstance(cell, CellError) else cell for cell in row]

    cells = Cells.of_typed(rows())
    grid = find_outline(cells, wanted).grid_of(cells)
    if len(used) > 1:
        grid.notes.append(f"Read the sheet {used[0]!r}. Choose another with --sheet.")
    if errors:
        lines, kinds = (dict.fromkeys(part) for part in zip(*errors, strict=True))
        grid.notes.append(
            f"Cells that hold {listing(kinds)} count as missing ({len(errors):,}): line {listing(lines)}."
        )
    return grid
