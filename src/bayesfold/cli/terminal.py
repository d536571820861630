"""Results to standard output, and everything else to standard error."""

import os
import sys

from bayesfold.errors import DataError


def emit(text: str) -> None:
    """Print a result. A reader that has stopped, such as `head`, is no error."""
    try:
        print(text, flush=True)
    except OSError as error:
        # Python flushes again as it exits, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise DataError(
                f"Cannot print the report: {error.strerror}. Any --save or --plot was done."
            ) from None


def tell(message: str) -> None:
    """Print one plain line, in which a label cannot steer the terminal."""
    from bayesfold.report.page import printable

    print(printable(message), file=sys.stderr)
