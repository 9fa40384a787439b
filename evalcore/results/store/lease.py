"""A lock in a bucket, which lapses when its holder stops renewing it.

Each holder has an object with the next number, which a conditional write gives to only one of those who try. It
rewrites that object every few seconds, and empties it at the end. No clocks are compared: a holder counts as dead once
the one who waits has seen no change for long enough.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalcore.errors import AlreadyRunning, EvalcoreError, OutsideFault
from evalcore.paths import RemotePath, remove_files

SECONDS_TO_LAPSE = 30.0
RENEWALS_PER_LAPSE = 10
RELEASED = b""


class Lease:
    def __init__(self, path: RemotePath, *, was_abandoned: bool) -> None:
        self.path, self.was_abandoned = path, was_abandoned

    def require(self) -> None:
        """Fails if another writer has taken over. One may still do so right afterwards."""
        if _holders(self.path.parent)[-1:] != [self.path]:
            raise OutsideFault(
                f"This run did not reach {self.path.parent.parent} for {SECONDS_TO_LAPSE:g} seconds, and another took "
                "its place. Run again once that one has ended."
            )


@contextmanager
def leased(folder: RemotePath, *, wait: bool) -> Iterator[Lease]:
    lease, has_ended = _acquire(folder, wait), threading.Event()

    def renew() -> None:
        while not has_ended.wait(SECONDS_TO_LAPSE / RENEWALS_PER_LAPSE):
            with suppress(EvalcoreError):  # if the outage lasts, `require` will say so
                lease.path.write_bytes(_sign_of_life())

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        has_ended.set()
        renewing.join()
        with suppress(EvalcoreError):  # it will lapse
            lease.path.write_bytes(RELEASED)


def _acquire(folder: RemotePath, wait: bool) -> Lease:
    seen, since = None, time.monotonic()
    while True:
        earlier = _holders(folder)
        try:
            content = earlier[-1].read_bytes() if earlier else RELEASED
        except FileNotFoundError:  # a later holder has removed it
            continue
        if content != RELEASED and content != seen:
            if seen and not wait:
                raise AlreadyRunning
            seen, since = content, time.monotonic()
        if content == RELEASED or time.monotonic() - since > SECONDS_TO_LAPSE:
            own = folder / f"{int(earlier[-1].name) + 1 if earlier else 1:012}"
            # A number that was used and removed while we waited can be created again, but is not the highest.
            if own.create(_sign_of_life()) and _holders(folder)[-1] == own:
                with suppress(EvalcoreError):  # only the highest counts
                    remove_files(earlier)
                return Lease(own, was_abandoned=content != RELEASED)
        time.sleep(SECONDS_TO_LAPSE / RENEWALS_PER_LAPSE / 3)


def _holders(folder: RemotePath) -> list[RemotePath]:
    return sorted(folder.glob("[0-9]" * 12))


def _sign_of_life() -> bytes:
    return secrets.token_hex(8).encode()
