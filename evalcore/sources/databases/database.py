"""A database by its URL, whose password no message may show."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from evalcore.errors import EvalcoreError, OutsideFault, first_line
from evalcore.sources.databases.connections import (
    Connection,
    connection_of,
    open_duckdb_file,
    open_postgres,
    open_with_ibis,
)
from evalcore.spec.fields import DUCKDB_SCHEME, ENVIRONMENT_VARIABLE, HAS_PASSWORD, without_password

CONNECT = "connect to"
OPENERS = {"duckdb": open_duckdb_file, "postgres": open_postgres, "postgresql": open_postgres}
UNREACHABLE = re.compile(
    "connection refused|timeout expired|timed out|closed the connection|terminating connection|could not translate host"
    "|too many (clients|connections)|system is (starting|shutting)|could not set lock",
    re.IGNORECASE,
)


class QueryFailed(EvalcoreError):
    """The database was reached, and refused a query."""


@dataclass(frozen=True)
class Database:
    """It can be sent to a worker, which reads the URL's variables from its own environment."""

    url: str = field(repr=False)
    backend: Any = None
    """That of an Ibis table, which is connected already."""

    def __str__(self) -> str:
        return without_password(self.url)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """All queries on one connection to PostgreSQL or DuckDB see the same rows."""
        if self.backend:
            yield connection_of(self.backend)
            return
        url = self._expanded()
        opener = OPENERS.get(_scheme(url), open_with_ibis)
        with ExitStack() as stack:
            with self.explaining(CONNECT):
                connection = stack.enter_context(opener(url))
            yield connection

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Each driver has errors of its own, which may quote a password. Ours never do."""
        try:
            yield
        except EvalcoreError:
            raise
        except Exception as error:
            reason = first_line(error)
            for secret in self._secrets():
                reason = reason.replace(secret, "***")
            if UNREACHABLE.search(reason):
                raise OutsideFault(
                    f"Cannot {action} {self} ({reason}). Check the address, or try again later."
                ) from None
            remedy = "`database` and your credentials" if action == CONNECT else "`table` or `query`, and `where`"
            if "different configuration" in reason:
                raise QueryFailed(
                    f"Cannot open {self} while this process has it open. Close that connection."
                ) from None
            raise QueryFailed(f"Cannot {action} {self} ({reason}). Check the source's {remedy}.") from None

    def _expanded(self) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise EvalcoreError(f"The database's URL needs the environment variable {match[1]}. Set it.")
            is_credential = 0 <= self.url.find("://") < match.start() < self.url.rfind("@")
            is_credential |= self.url[: match.start()].endswith("=")
            return quote(os.environ[match[1]], safe="") if is_credential else os.environ[match[1]]

        url = ENVIRONMENT_VARIABLE.sub(value, self.url)
        if "://" not in url and HAS_PASSWORD.search(url):
            raise EvalcoreError("The source's `database` is no URL. Give one that starts like postgresql://")
        return url if "://" in url else DUCKDB_SCHEME + url

    def _secrets(self) -> list[str]:
        """The longest first. A driver that misreads a password with / or @ in it quotes its parts."""
        url = self.url if self.backend else self._expanded()
        passwords = re.findall(r"://[^:/]*:(.*)@", url) + re.findall(r"(?i)(?:password|pwd|token|secret)=([^&]*)", url)
        parts = {part for text in passwords for part in (text, unquote(text), *re.split("[/@:?#]", text))}
        return sorted(filter(None, parts), key=len, reverse=True)


def _scheme(url: str) -> str:
    """Without the driver that SQLAlchemy's URLs may name, as in postgresql+psycopg://."""
    return re.split("[+:]", url, maxsplit=1)[0].lower()
