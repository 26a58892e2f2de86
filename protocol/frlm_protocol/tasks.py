"""Nurseries whose failures can be caught with a plain `except`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from frlm_protocol.errors import FrlmError


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises a lone exception, or the first of several FrlmErrors, bare.

    Any other mix stays a group, so that a bug never hides behind an expected failure.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # A cancellation that is dropped here comes again at the next checkpoint.
        errors = [error for error in _leaves(group) if not isinstance(error, trio.Cancelled)]
        if not errors or (len(errors) > 1 and not all(isinstance(e, FrlmError) for e in errors)):
            raise
    else:
        return
    # Raised outside the handler, so that the group does not become its context.
    raise errors[0]


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """Like `open_nursery`, but its tasks are cancelled when the body ends."""
    async with open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]
