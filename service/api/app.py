"""The ASGI application: the table of routers, and the middleware."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from ..context import AppContext
from . import (
    cameras,
    classes,
    configuration,
    console,
    error_handlers,
    geometry,
    health,
    history,
    inbox,
    model,
    openapi,
    push,
    recognise,
    scenes,
    stream,
    tracks,
    view,
)
from .middleware.auth import AuthMiddleware
from .middleware.limits import LimitsMiddleware
from .middleware.metrics import MetricsMiddleware

# Requests are matched in this order, so the busiest comes first.
ROUTERS = (
    recognise.router,
    stream.router,
    classes.router,
    geometry.router,
    cameras.router,
    push.router,
    scenes.router,
    tracks.router,
    history.router,
    configuration.router,
    model.router,
    inbox.router,
    view.router,
    health.router,
    console.router,
)


def create_app(context: AppContext) -> FastAPI:
    settings = context.settings

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncGenerator[None]:
        context.start()
        yield
        await asyncio.to_thread(context.stop)

    middleware = [
        Middleware(MetricsMiddleware, context.metrics),
        Middleware(AuthMiddleware, settings),
        Middleware(LimitsMiddleware, settings.limits, context.quotas),
        Middleware(classes.KeepLabelsEscaped),
    ]
    if settings.allowed_origins:
        cors = Middleware(
            CORSMiddleware,
            settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "If-Match"],
            expose_headers=["ETag", "Retry-After"],
        )
        middleware.insert(0, cors)

    app = FastAPIOffline(
        title="Rangesight",
        version=version("rangesight"),
        description=openapi.DESCRIPTION,
        redoc_url=None,
        static_url="/docs/files",
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
        middleware=middleware,
        exception_handlers=dict.fromkeys(
            error_handlers.CLIENT_ERRORS, error_handlers.handle_client_error
        ),
    )
    app.state.context = context
    for router in ROUTERS:
        app.include_router(router)
    openapi.extend_document(app)
    return app
