"""A text file as blocks of whole lines, in UTF-8 and with plain line ends."""

import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile

BLOCK_CHARACTERS = 1 << 22  # enough to hide Polars' cost for each call, and memory stays small
SAMPLE_BYTES = 1 << 22  # from which the encoding is told
LINE_CHARACTERS = 1 << 23  # the longest line, or quoted cell
NEWLINE = ord("\n")


@dataclass(frozen=True)
class Block:
    """Whole lines, the first of which is number `line`. `done` is the fraction of the file read.

    Only a file's last line can lack its newline.
    """

    data: bytes
    line: int
    done: float

    def lines(self) -> list[str]:
        """Return each line, with its newline."""
        return io.StringIO(self.data.decode()).readlines()

    @cached_property
    def next_line(self) -> int:
        """The number of the line that follows the last newline."""
        return self.line + int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == NEWLINE))


def text_blocks(file: DataFile, encoding: str | None, size: int | None = None) -> Iterator[Block]:
    """Yield the whole file, or its first `size` bytes."""
    line, encoding = 1, encoding or _encoding_of(file)
    with file.open(size) as stream:
        # Undecodable bytes are kept until `encode`, whose error tells their place in the block.
        reader = io.TextIOWrapper(stream.content, encoding, errors="surrogateescape")
        try:
            while text := reader.read(BLOCK_CHARACTERS):
                text += reader.readline(LINE_CHARACTERS)
                block = Block(text.replace("\ufeff", "").encode(), line, stream.done)
                line = block.next_line
                if len(text) - text.rfind("\n", 0, -1) > LINE_CHARACTERS:
                    raise DataError(
                        f"{file.name}, line {line - text.endswith(chr(10))} is longer than "
                        f"{LINE_CHARACTERS:,} characters. Write one observation a line."
                    )
                yield block
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
            raise DataError(
                f"{file.name}, line {line}: this is not {encoding} text. Save the file as UTF-8, "
                "or name its encoding, such as cp1252 or utf-16, with --encoding (encoding= in "
                "Python)."
            ) from None


def _encoding_of(file: DataFile) -> str:
    with file.open() as stream:
        lines = stream.content.read(SAMPLE_BYTES) + stream.content.readline(SAMPLE_BYTES)
    if lines.isascii() and b"\0" not in lines:
        return "utf_8"
    from charset_normalizer import from_bytes

    # Data is not prose, so the library is to judge by what decodes, and not by how it reads.
    found = from_bytes(
        lines + b"\n" * (len(lines) % 2),  # UTF-16 comes in pairs of bytes
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise DataError(
            f"{file.name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or name "
            "its encoding with --encoding (encoding= in Python)."
        )
    return found.encoding


def refuse_half_written_line(file: DataFile, encoding: str | None) -> None:
    """Raise if a pinned file has grown, and was pinned in the middle of a line."""
    if file.changed():
        line, whole = _ending(file, encoding, file.size)
        if not whole:
            raise DataError(
                f"{file.name}, line {line - 1} was still being written when it was read. Try again."
            )


def from_line(blocks: Iterable[Block], line: int) -> Iterator[Block]:
    """Leave out the lines before number `line`, and end the last one with a newline."""
    for block in blocks:
        data = block.data if block.data.endswith(b"\n") else block.data + b"\n"
        if block.line >= line:
            yield Block(data, block.line, block.done)
        elif block.next_line >= line and (rest := data.split(b"\n", line - block.line)[-1]):
            yield Block(rest, line, block.done)


def _ending(file: DataFile, encoding: str | None, size: int) -> tuple[int, bool]:
    """Return the first line after `size` bytes, and whether the line before it is still whole."""
    last = Block(b"", 1, 0.0)
    for block in text_blocks(file, encoding, size) if size else ():
        last = block
    unended = last.data.rpartition(b"\n")[2]
    if not unended:
        return last.next_line, True
    now = from_line(text_blocks(file, encoding, file.path.stat().st_size), last.next_line)
    return last.next_line + 1, next(now).data.startswith(unended + b"\n")
