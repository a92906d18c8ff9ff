"""The cache of object models: background builds, and eviction."""

import threading
import weakref

import pytest
from pose_fixtures import FakeStore
from server_fixtures import wait_until

from rangesight.models.pose import model_cache
from rangesight.models.pose.model_cache import ObjectModelCache


class FakeObjectModel:
    def __init__(self, mesh):
        self.mesh = mesh


@pytest.fixture
def build_permits(monkeypatch):
    """A semaphore that each build acquires."""
    permits = threading.Semaphore(0)

    def build_object_model(mesh, views):
        assert permits.acquire(timeout=30)
        if mesh == "invalid":
            raise ValueError("invalid mesh")
        return FakeObjectModel(mesh)

    monkeypatch.setattr(model_cache, "build_object_model", build_object_model)
    return permits


def test_non_blocking_lookup_returns_previous_model_during_a_build(build_permits):
    cache = ObjectModelCache(store := FakeStore())
    previous_model = None
    for mesh in ("first", "second"):
        store.add("part", mesh=mesh, grasp=f"{mesh} grasp")
        geometry = cache.get_geometry("part", blocking=False)
        assert geometry.is_outdated
        assert (geometry.model, geometry.grasp) == (previous_model, None)
        build_permits.release()
        wait_until(lambda: not cache.get_geometry("part", blocking=False).is_outdated)
        geometry = cache.get_geometry("part", blocking=False)
        assert (geometry.model.mesh, geometry.grasp) == (mesh, f"{mesh} grasp")
        previous_model = geometry.model


def test_non_blocking_lookup_raises_the_error_of_a_failed_build(build_permits):
    cache = ObjectModelCache(store := FakeStore())
    store.add("part", mesh="invalid")
    build_permits.release(2)
    with pytest.raises(ValueError, match="invalid mesh"):
        wait_until(lambda: not cache.get_geometry("part", blocking=False).is_outdated)


def test_model_of_a_deleted_class_is_released(build_permits):
    cache = ObjectModelCache(store := FakeStore())
    build_permits.release(2)
    store.add("old")
    reference = weakref.ref(cache.get_geometry("old").model)
    store.remove("old")
    store.add("new")
    cache.get_geometry("new")
    assert reference() is None
