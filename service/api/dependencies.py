"""FastAPI dependencies that several routers share."""

from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from ..context import AppContext


async def _get_context(connection: HTTPConnection) -> AppContext:
    return connection.app.state.context


ContextDep = Annotated[AppContext, Depends(_get_context)]
