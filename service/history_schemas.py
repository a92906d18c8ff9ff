"""The JSON of the history routes, which the client shares."""

from .schemas import BaseSchema, Revision


class HistoryEntryOut(BaseSchema):
    """One change. The counts are of examples."""

    id: int
    time_s: float
    kind: str
    """The operation, such as `teach`, `forget`, `forget_class`, `move`, `rename` or `replace`."""
    labels: list[str]
    """The classes that it modified."""
    added: int
    removed: int
    moved: int
    updated: int
    undone: bool


class HistoryOut(BaseSchema):
    changes: list[HistoryEntryOut]
    """The most recently made, undone or redone first."""
    revision: Revision


class ReversalOut(BaseSchema):
    change: HistoryEntryOut
    revision: Revision


class PurgeOut(BaseSchema):
    purged: int
    """How many changes were erased."""
