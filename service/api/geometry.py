"""Routes for a class's CAD mesh and its grasp."""

from typing import Annotated, Literal, Self

import numpy as np
from fastapi import APIRouter, Query, Request
from pydantic import ConfigDict, FiniteFloat, model_validator

from ...drivers.errors import NotFoundError
from ...models import Model
from ...models.mesh.loading import decode_mesh
from ...models.scene.geometry import Pose, convert_quaternion, to_vector
from ..schemas import BaseSchema, Vector
from .classes import ChangeOut, Label, apply_change
from .dependencies import ContextDep
from .openapi import BINARY_BODY

router = APIRouter(tags=["Teach"])

_MESH = "/v1/classes/{label}/mesh"
_GRASP = "/v1/classes/{label}/grasp"
_Triple = tuple[FiniteFloat, FiniteFloat, FiniteFloat]


class MeshOut(BaseSchema):
    faces: int
    size_m: Vector
    """The extent along the mesh's x, y and z axes."""
    has_colour: bool


class TransformRequest(BaseSchema):
    """A rigid transform: `translation_m`, with `rotation` or `quaternion_xyzw`."""

    translation_m: _Triple
    rotation: tuple[_Triple, _Triple, _Triple] | None = None
    """By rows."""
    quaternion_xyzw: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None

    @model_validator(mode="after")
    def _require_orientation(self) -> Self:
        if self.rotation is None and self.quaternion_xyzw is None:
            raise ValueError("expected rotation or quaternion_xyzw")
        return self

    def to_pose(self) -> Pose:
        rotation = self.rotation or convert_quaternion(self.quaternion_xyzw or (0, 0, 0, 1))
        return Pose(np.array(rotation), np.array(self.translation_m))


class GraspRequest(TransformRequest):
    """The tool's pose: in the object's axes or, with `object_pose`, in that pose's frame."""

    model_config = ConfigDict(extra="forbid")

    object_pose: TransformRequest | None = None
    """The `pose` that a result gave for the object before the tool was moved to it."""


class GraspOut(BaseSchema):
    """From the tool's axes to the object's."""

    rotation: tuple[Vector, Vector, Vector]
    translation_m: Vector


@router.put(_MESH, openapi_extra=BINARY_BODY)
async def teach_mesh(
    label: Label,
    request: Request,
    context: ContextDep,
    file_format: Annotated[
        Literal["stl", "ply", "obj", "glb", "gltf"],
        Query(alias="format", description="The file's extension."),
    ],
    mesh_units: Annotated[
        Literal["m", "cm", "mm", "in"] | None,
        Query(description="As `--mesh-units`. Required except for glTF, which is in metres."),
    ] = None,
) -> ChangeOut:
    """Teach a class, which may be new, from the CAD file in the body, replacing any other mesh."""
    body = await request.body()

    def teach(model: Model) -> None:
        model.teach_mesh(label, decode_mesh(body, f"mesh.{file_format}", mesh_units))

    return await apply_change(context, "teach_mesh", teach)


@router.get(_MESH)
async def get_mesh(label: Label, context: ContextDep) -> MeshOut:
    """Describe a class's mesh."""
    mesh = await context.browse(context.model.get_mesh, label)
    if mesh is None:
        raise NotFoundError(f"class {label!r} has no mesh")
    size_m = to_vector(np.ptp(mesh.bounds_m, axis=0))
    return MeshOut(faces=len(mesh.faces), size_m=size_m, has_colour=mesh.has_colour)


@router.delete(_MESH)
async def forget_mesh(label: Label, context: ContextDep) -> ChangeOut:
    """Forget a class's mesh and the examples rendered from it. This can be undone."""
    return await apply_change(context, "forget_mesh", lambda model: model.forget_mesh(label))


@router.put(_GRASP)
async def teach_grasp(label: Label, body: GraspRequest, context: ContextDep) -> ChangeOut:
    """Teach the grasp that results give as `pick` whenever the object has a pose."""
    grasp = body.to_pose()
    if body.object_pose is not None:
        to_object = np.linalg.inv(body.object_pose.to_pose().to_matrix())
        grasp = Pose.from_matrix(to_object @ grasp.to_matrix())
    return await apply_change(context, "set_grasp", lambda model: model.teach_grasp(label, grasp))


@router.get(_GRASP)
async def get_grasp(label: Label, context: ContextDep) -> GraspOut:
    """Return a class's grasp, in the object's axes."""
    grasp = await context.browse(context.model.get_grasp, label)
    if grasp is None:
        raise NotFoundError(f"class {label!r} has no grasp")
    return GraspOut.model_validate(grasp.fields())


@router.delete(_GRASP)
async def forget_grasp(label: Label, context: ContextDep) -> ChangeOut:
    """Forget a class's grasp, so that results give a suction point."""
    return await apply_change(context, "set_grasp", lambda model: model.set_grasp(label, None))
