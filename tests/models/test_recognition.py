"""The default channels, always on views that were not taught."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from requirements import get_dataset_path, require_or_skip

from rangesight.drivers import Frame, InputError, Lens, sim
from rangesight.drivers.datasets.labelled_dataset import scan_dataset
from rangesight.drivers.errors import UnavailableError
from rangesight.models import Lesson, Model
from rangesight.models.region import Region

KINDS = ("cup", "doll", "stapler")
OVERHEAD = {"elevation_deg": 90, "aim_m": 0}


def render(sim_object, yaw_deg=0, **camera):
    camera = sim.SimCamera(**{"image": "colour", "distortion": False} | camera)
    frame, truth = sim.render([sim.Placed(sim_object, yaw_deg=yaw_deg)], camera, round(yaw_deg))
    return replace(frame, mask=truth.masks[0])


def open_model(path, **options):
    try:
        return Model.open(path, create=True, **options)
    except UnavailableError as error:
        require_or_skip(False, str(error))


@pytest.fixture
def model(tmp_path):
    with open_model(tmp_path / "model.rsm") as model:
        yield model


@pytest.fixture(scope="module")
def taught_model(tmp_path_factory):
    with open_model(tmp_path_factory.mktemp("recognition") / "model.rsm") as model:
        model.teach_all(
            Lesson(kind, render(sim.instance(kind, 0), yaw_deg))
            for kind in KINDS
            for yaw_deg in (0, 20, 40)
        )
        yield model


def scale_image(frame, gains):
    return replace(frame, image=np.clip(frame.image * np.array(gains), 0, 255).astype(np.uint8))


def roll_frame(frame, angle_deg):
    height, width = frame.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle_deg, 1)
    depth_m, image, mask = (
        cv2.warpAffine(layer, matrix, (width, height), flags=cv2.INTER_NEAREST)
        for layer in (frame.depth_m, frame.image, frame.mask.astype(np.uint8))
    )
    return Frame(depth_m, image, lens=Lens(frame.lens.fx, frame.lens.fy), mask=mask)


def occlude_third(frame):
    columns = np.indices(frame.shape)[1]
    return replace(frame, mask=frame.mask & (columns >= np.quantile(columns[frame.mask], 1 / 3)))


CONDITIONS = {
    "roll": lambda o: roll_frame(render(o, 30), 117),
    "half brightness": lambda o: scale_image(render(o, 30), 0.5),
    "warm tint": lambda o: scale_image(render(o, 30), (1.15, 1, 0.75)),
    "occlusion": lambda o: occlude_third(render(o, 30)),
    "distance": lambda o: render(o, 30, distance_m=1.3),
    "elevation": lambda o: render(o, 30, elevation_deg=55, lamp_deg=50),
    "wide outline": lambda o: replace(
        frame := render(o, 30), mask=cv2.dilate(frame.mask.astype(np.uint8), np.ones((3, 3)))
    ),
    "grey": lambda o: replace(
        frame := render(o, 30), image=cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY), image_kind=None
    ),
    "depth only": lambda o: render(o, 30, image=None),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_classify_names_taught_objects_under_other_conditions(taught_model, condition):
    frames = [CONDITIONS[condition](sim.instance(kind, 0)) for kind in KINDS]
    assert tuple(taught_model.classify(frame).label for frame in frames) == KINDS


@pytest.mark.parametrize("image", ["colour", "amplitude", None])
def test_classify_rejects_untaught_objects(taught_model, image):
    # In depth alone, a teddy bear is as close to the doll as other views of the doll are.
    for kind in ("shoe", "pot", "teddy bear" if image else "bottle"):
        assert taught_model.classify(render(sim.instance(kind, 0), 30, image=image)).label is None


def test_familiarity_ranks_object_above_fragment_merge_and_background(taught_model):
    placed = [
        sim.Placed(sim.instance("cup", 0), -0.05, 0, 30),
        sim.Placed(sim.instance("pot"), 0.1),
    ]
    frame, truth = sim.render(placed, sim.SimCamera(image="colour", distortion=False))
    cup, pot = truth.masks
    fragment = occlude_third(occlude_third(replace(frame, mask=cup))).mask
    regions = [*map(Region.from_mask, (cup, fragment, cup | pot)), Region.whole((5, 105, 40, 140))]
    whole, part, merged, table = (
        p.familiarity for p in taught_model.classify_regions(frame, regions)
    )
    assert 1 > whole > part > table > 0
    assert whole > 0.8
    assert max(merged, table) < 0.4


def test_strictness_moves_the_unknown_decision_at_the_default_familiarity(taught_model):
    frame = render(sim.instance("cup", 0), 120, elevation_deg=70)
    prediction = taught_model.classify(frame).prediction
    assert prediction.apply_strictness(0.999 * prediction.familiarity).label == "cup"
    strict = prediction.apply_strictness(1.001 * prediction.familiarity)
    assert (strict.label, strict.familiarity < 0.5) == (None, True)
    assert strict.apply_strictness(0.5).familiarity == pytest.approx(prediction.familiarity)
    with pytest.raises(InputError, match="strictness"):
        prediction.apply_strictness(1)


def test_size_separates_twins_and_rejects_double_size(model):
    can = sim.cylinder(0.035, 0.1)
    twins = {"small": can, "large": can.scaled(1.2)}
    model.teach_all(
        Lesson(label, render(twin, yaw_deg)) for label, twin in twins.items() for yaw_deg in (0, 90)
    )
    for distance_m in (0.5, 1.0, 1.5):
        for label, twin in twins.items():
            assert model.classify(render(twin, 45, distance_m=distance_m)).label == label
    giant = model.classify(render(can.scaled(2), 45, distance_m=1.4), explain=True)
    assert (giant.label, giant.why.weakest_test) == (None, "size")


def test_height_separates_cartons_seen_from_above(model):
    cartons = {"low": sim.box(0.16, 0.1, 0.05), "high": sim.box(0.16, 0.1, 0.1)}
    model.teach_all(
        Lesson(label, render(carton, yaw_deg, **OVERHEAD))
        for label, carton in cartons.items()
        for yaw_deg in (0, 5)
    )
    for label, carton in cartons.items():
        assert model.classify(render(carton, 90, distance_m=0.9, **OVERHEAD)).label == label


def test_classes_that_differ_only_by_roll_or_mirroring_are_separated(model):
    def render_card(label, offset_px):
        image = np.full((90, 90), 220, np.uint8)
        cv2.putText(image, "F", (25 + offset_px, 68), cv2.FONT_HERSHEY_SIMPLEX, 2.0, 20, 6)
        image = {"upright": image, "inverted": image[::-1, ::-1], "mirrored": image[:, ::-1]}[label]
        mask = np.pad(np.ones((76, 76), bool), 7)
        return Frame(np.ones((90, 90)), image.copy(), lens=Lens(500, 500), mask=mask)

    labels = ("upright", "inverted", "mirrored")
    model.teach_all(Lesson(label, render_card(label, x)) for label in labels for x in (-3, 3))
    assert tuple(model.classify(render_card(label, 0)).label for label in labels) == labels


def test_untaught_colour_is_unknown_and_dim_light_is_not(model):
    def render_ball(colour, yaw_deg, light=1.0):
        return render(sim.sphere(0.05).recoloured(colour), yaw_deg, light=light)

    colours = {"red": (0.8, 0.1, 0.1), "green": (0.1, 0.7, 0.1)}
    model.teach_all(Lesson(k, render_ball(c, yaw)) for k, c in colours.items() for yaw in (0, 1))
    assert model.classify(render_ball(colours["red"], 9, light=0.5)).label == "red"
    for colour in ((0.1, 0.1, 0.8), (0.8, 0.7, 0.1)):
        result = model.classify(render_ball(colour, 9), explain=True)
        assert (result.label, result.why.weakest_test) == (None, "colour")


def test_one_class_accepts_new_instances_of_its_category_only(model):
    model.teach_all(
        Lesson("cup", render(sim.instance("cup", i), 70 * i), group=str(i)) for i in range(4)
    )
    assert [model.classify(render(sim.instance("cup", i), 30)).label for i in (4, 5)] == ["cup"] * 2
    for kind in ("teddy bear", "shoe", "bottle", "stapler"):
        assert model.classify(render(sim.instance(kind, 0), 30)).label is None


def test_live_example_counts_at_once_and_its_augmentations_survive_reopening(tmp_path):
    doll = sim.instance("doll", 0)
    upside_down = roll_frame(render(doll, 10), 180)
    with open_model(tmp_path / "model.rsm") as model:
        model.teach("doll", render(doll, 0))
        assert model.classify(render(doll, 10)).label == "doll"
        model.refit()
        expected = model.classify(upside_down)
        assert expected.label == "doll"
    with Model.open(tmp_path / "model.rsm", read_only=True, refit=False) as model:
        actual = model.classify(upside_down)
    assert (actual.revision, actual.familiarity) == (expected.revision, expected.familiarity)


def test_class_without_an_image_coexists_with_colour_classes(model):
    model.teach_all(
        Lesson(kind, render(sim.instance(kind, 0), yaw, image=None if kind == "shoe" else "colour"))
        for kind in ("cup", "pot", "shoe")
        for yaw in (0, 40)
    )
    for kind in ("cup", "pot", "shoe"):
        for image in ("colour", None):
            frame = render(sim.instance(kind, 0), 20, image=image)
            assert model.classify(frame).candidates[0].label == kind


def test_patch_channel_classifies_by_nbnn(tmp_path):
    with open_model(tmp_path / "model.rsm", channels="network-patches") as model:
        model.teach_all(Lesson(kind, render(sim.instance(kind, 0))) for kind in KINDS)
        results = [model.classify(render(sim.instance(kind, 0), 20)) for kind in KINDS]
    assert tuple(result.label for result in results) == KINDS


def test_real_objects_are_named_and_untaught_ones_rejected(model):
    teach, test, untaught = (
        scan_dataset(get_dataset_path(f"data/tabletop-objects/{split}"))
        for split in ("teach", "test", "untaught")
    )
    lessons = []
    for label in sorted({entry.label for entry in teach}):
        entries = [entry for entry in teach if entry.label == label]
        indices = np.unique(np.linspace(0, len(entries) - 1, 5).round().astype(int))
        lessons += [Lesson(label, entries[index].load()) for index in indices]
    model.teach_all(lessons)
    assert np.mean([model.classify(entry.load()).label == entry.label for entry in test]) >= 0.8
    assert np.mean([model.classify(entry.load()).label is None for entry in untaught]) >= 0.8
