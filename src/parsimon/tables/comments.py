"""Lines of delimited text that start with #. One is kept if it can be the header, a row, or part of a quoted cell."""

import re
from dataclasses import replace
from functools import partial

from parsimon.tables.header import is_data, usual_width
from parsimon.tables.lines import split_rows, without_hashes
from parsimon.tables.numbers import is_number
from parsimon.tables.options import ReadOptions

_HASH, _LEADING = re.compile(r"\n *#.*"), re.compile(r"\A(?:\s*\n *#.*)*+")


def blank_comments(text: str, lines: list[str], options: ReadOptions) -> tuple[str, list[int]]:
    """The text with an empty line for each comment, and the numbers of those. `lines` are the file's first."""
    text = "\n" + text
    if not _HASH.search(text):
        return text[1:], []
    split = partial(split_rows, separator=options.separator, quotes=options.quotes)
    rows = [row for row in split(without_hashes(lines)) if any(row)]
    width, is_spaced = usual_width(rows)[0], options.separator == " "
    lacks_header = not rows or is_data(rows[0], rows[1:], replace(options, only=None))
    has_header = not lacks_header and any(is_number(cell) for row in rows[1:] for cell in row)
    top = next(_LEADING.finditer(text)).end()  # of the comments above the table
    pieces, comments = [], []
    done = number = quotes = 0
    for match in _HASH.finditer(text):
        before, line, done = text[done : match.start()], match[0], match.end()
        number += before.count("\n") + 1
        if options.quotes is not False:
            quotes += before.count('"')
        is_quoted, is_above = quotes % 2 == 1, done <= top
        is_prose = line.lstrip().startswith(("# ", "##")) or (is_above and (has_header or is_spaced))
        may_be_header = (done == top and lacks_header) or number == options.header
        if may_be_header and is_spaced:
            line = line.replace("# ", "", 1)  # as NumPy writes it
        cells = [cell for row in split([line.strip("\n")]) for cell in row]
        fits = not rows or len(cells) == width
        if fits and not (is_above or is_quoted or may_be_header):
            if options.comments is not None:
                is_prose = options.comments
            elif is_prose and any(map(is_number, cells[1:])):
                raise ValueError(
                    f"Line {number} starts with #, but looks like a row. To skip such lines, say --comments. "
                    "If they are rows, say --no-comments."
                )
        if is_quoted or (fits and (may_be_header or not is_prose)):
            pieces += [before, line]
            quotes += line.count('"')
        else:
            pieces += [before, "\n"]
            comments.append(number)
    return "".join([*pieces, text[done:]])[1:], comments
