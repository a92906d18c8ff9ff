"""Liveness, readiness and metrics endpoints."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ..schemas import BaseSchema, Revision
from .dependencies import ContextDep

router = APIRouter(tags=["Health"])


class Alive(BaseSchema):
    status: Literal["alive"]


class Ready(BaseSchema):
    status: Literal["ready"]
    revision: Revision
    empty: bool
    """Whether the model has no class, as after a mistyped path, so that every object is unknown."""


@router.get("/healthz")
async def alive() -> Alive:
    """The process answers, even while the model loads. Needs no token."""
    return Alive(status="alive")


@router.get("/readyz")
async def ready(context: ContextDep) -> Ready:
    """The model is loaded and warm; until then, 503. Needs no token."""
    model = context.model
    return Ready(status="ready", revision=model.revision, empty=model.is_empty)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(context: ContextDep) -> PlainTextResponse:
    """Prometheus metrics."""
    text = generate_latest(context.metrics.registry)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
