"""The error that users see, and the phrases its messages share."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class EvalcoreError(Exception):
    """A bad spec or bad input. The message names the cause, the place and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class OutsideFault(EvalcoreError):
    """A disk, a server or a cluster failed. The spec and the input may be fine."""


class InputChanged(EvalcoreError):
    def __init__(self, place: object) -> None:
        super().__init__(
            f"{place} gave other rows, or another order, when it was read again. Run again once it is complete, "
            "collect a lazy frame first, and keep the clock and chance out of `where` and `derive`."
        )

    def __reduce__(self) -> tuple[type[EvalcoreError], tuple[str]]:
        return EvalcoreError, (str(self),)  # as it comes back from a cluster's worker


class BadValue(Exception):
    """A value that cannot play its role. The source knows where that row is, and says so."""

    def __init__(self, row: int | None, problem: str) -> None:
        self.row, self.problem = row, problem

    def place(self, file: object, locate: Callable[[int], str]) -> str:
        """The file, and the row as `locate` describes it, if there is one."""
        return f"{file}" if self.row is None else f"{file}, {locate(self.row)}"


class AlreadyRunning(Exception):
    """Another run of this evaluation holds its results."""


class GateFailed(Exception):
    """A run was published, but did not pass its gates. The message is the run's summary."""


def without_credentials(text: str) -> str:
    """Strip the user, password and query string from every URL in `text`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(https?://[^\s?\"']*)\?[^\s\"']*", r"\1", text)


def listing(names: Iterable[object], most: int = 12) -> str:
    items = [repr(name) for name in names]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise EvalcoreError(
            f"{purpose} needs the package {module!r}. Install evalcore with its {extra!r} extra: "
            f'pip install ".[{extra}]" in the checkout.'
        ) from error
