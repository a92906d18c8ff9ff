"""Teaching and asking a model, as a program that imports it would."""

import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from server_fixtures import wait_until

from rangesight.drivers import InputError, sim
from rangesight.drivers.errors import NotFoundError, TooLargeError
from rangesight.models import Lesson, Model
from rangesight.models.results import NONE_OF_THESE
from rangesight.models.storage import example_repository

KINDS = ("cup", "shoe", "teddy bear")


@cache
def render_view(kind, index):
    return sim.view(kind, 0, index, masks=True)


def make_lessons(kinds=KINDS, count=6):
    return [Lesson(kind, render_view(kind, index)) for kind in kinds for index in range(count)]


def get_first_candidate(model, frame):
    return model.classify(frame).candidates[0].label


@pytest.fixture
def path(tmp_path):
    return tmp_path / "parts.model"


@pytest.fixture
def model(path):
    with Model.open(path, "geometry", create=True) as model:
        model.teach_all(make_lessons())
        yield model


@pytest.mark.parametrize("channels", ["paper", "geometry"])
@pytest.mark.parametrize("sizes", [(1,), (1, 1), (6,), (6, 6), (1, 1, 1), (24, 2, 1)])
def test_classify_works_with_few_and_imbalanced_examples(path, channels, sizes):
    with Model.open(path, channels, create=True) as model:
        model.teach_all(
            lesson
            for kind, size in zip(KINDS, sizes, strict=False)
            for lesson in make_lessons([kind], size)
        )
        for kind in KINDS[: len(sizes)]:
            # The same pose with other noise, in another spot.
            answer = model.classify(sim.view(kind, 0, 0, seed=0, masks=False))
            assert answer.label == kind
            assert sum(c.probability for c in answer.candidates) == pytest.approx(1)


@pytest.mark.parametrize("fusion", ["blend", "nbnn", "onbnn", "o2nbnn", "o2nbnn:r=0,pooling=off"])
def test_every_fusion_names_new_views(path, fusion):
    with Model.open(path, "sift-dd,shape-context", fusion, create=True) as model:
        model.teach_all(make_lessons(count=8))
        right = [
            get_first_candidate(model, render_view(kind, i)) == kind
            for kind in KINDS
            for i in range(8, 12)
        ]
    assert sum(right) >= 11


def test_classify_returns_unknown_when_the_model_is_empty(path):
    with Model.open(path, "paper", create=True) as model:
        answer = model.classify(render_view("cup", 0))
    assert (answer.label, answer.candidates, answer.familiarity) == (None, (), 0)


@pytest.mark.parametrize("channels", ["paper", "geometry"])
def test_taught_example_counts_immediately_and_after_reopening(path, channels):
    with Model.open(path, channels, create=True) as model:
        for lesson in make_lessons(count=2):
            before = model.revision
            model.teach(lesson.label, lesson.frame)
            assert model.classify(lesson.frame).label == lesson.label
            assert model.revision > before
    with Model.open(path, read_only=True) as model:
        assert all(model.classify(item.frame).label == item.label for item in make_lessons(count=2))


def test_classify_returns_the_corrected_label_of_a_taught_view(model):
    frame = render_view("cup", 7)
    assert model.classify(frame).label == "cup"
    model.teach("shoe", frame)
    assert model.classify(frame).label == "shoe"
    model.refit()
    assert model.classify(frame).label == "shoe"


def test_teach_is_idempotent(model):
    before = model.revision, model.list_examples("cup")
    assert not model.teach("cup", replace(render_view("cup", 0), time_s=5.0, name="again")).added
    assert not any(result.added for result in model.teach_all(make_lessons()))
    assert (model.revision, model.list_examples("cup")) == before


def test_teach_moves_stored_content_to_the_new_label(model):
    model.teach("mug", render_view("cup", 0))
    assert [len(model.list_examples(label)) for label in ("cup", "mug")] == [5, 1]


def test_teach_all_is_atomic(model):
    conflicting = [Lesson("pot", render_view("pot", 0)), Lesson("pan", render_view("pot", 0))]
    with pytest.raises(InputError, match=r"'pot'.*'pan'"):
        model.teach_all(conflicting)
    assert [info.label for info in model.classes()] == list(KINDS)
    with pytest.raises(NotFoundError):
        model.list_examples("pot")


def test_forget_rename_and_relabel_update_the_answers(model):
    model.rename("cup", "mug")
    assert get_first_candidate(model, render_view("cup", 7)) == "mug"
    model.relabel(model.list_examples("shoe")[0].id, "boot")
    assert get_first_candidate(model, render_view("shoe", 0)) == "boot"
    model.forget(model.list_examples("boot")[0].id)
    model.forget_class("mug")
    assert [info.label for info in model.classes()] == ["shoe", "teddy bear"]
    with pytest.raises(InputError, match="already a class"):
        model.rename("shoe", "teddy bear")
    with pytest.raises(NotFoundError):
        model.forget(10**30)


@pytest.mark.parametrize("label", ["", "  ", "..", "a\nb", "x" * 101, "\udcff"])
def test_bad_labels_are_refused(model, label):
    with pytest.raises(InputError, match="label"):
        model.teach(label, render_view("pot", 0))


def test_labels_are_unicode_normalised(model):
    model.teach("caf\u00e9", render_view("pot", 0))
    model.teach("cafe\u0301 ", render_view("pot", 1))
    assert len(model.list_examples("caf\u00e9")) == 2


def test_teach_enforces_max_classes(model, monkeypatch):
    monkeypatch.setattr(example_repository, "MAX_CLASSES", 3)
    with pytest.raises(TooLargeError, match="3 classes"):
        model.teach("pot", render_view("pot", 0))
    assert len(model.classes()) == 3


def test_background_class_is_never_a_label_or_candidate(model):
    model.teach(NONE_OF_THESE, render_view("cup", 7))
    answer = model.classify(render_view("cup", 7))
    assert answer.label is None
    assert NONE_OF_THESE not in [candidate.label for candidate in answer.candidates]


def test_explanation_has_the_nearest_example_and_the_votes(model):
    why = model.classify(render_view("shoe", 2), explain=True).why
    assert why.matches[0].example_id == model.list_examples("shoe")[2].id
    assert why.matches[0].similarity > 0.99 > why.matches[1].similarity
    assert {vote.label for vote in why.votes} == {"shoe"}
    assert sum(vote.weight for vote in why.votes) == pytest.approx(1)


def test_examples_are_stored_losslessly(model):
    frame, stored = render_view("cup", 0), model.get_example_frame(model.list_examples("cup")[0].id)
    assert np.array_equal(stored.depth_m[stored.mask], frame.depth_m[frame.mask])
    assert np.array_equal(stored.image[stored.mask], frame.image[frame.mask])


def test_weights_are_refitted_in_the_background(model):
    for index in range(4):
        model.teach("pot", render_view("pot", index))
    wait_until(lambda: all(info.accuracy is not None for info in model.classes()))


def test_readers_see_consistent_revisions_during_changes(model):
    answers_by_revision, done = {}, threading.Event()

    def read():
        while not done.is_set():
            answer = model.classify(render_view("pot", 0))
            answers_by_revision.setdefault(answer.revision, set()).add(answer.candidates)

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for _ in range(8):
        model.teach("pot", render_view("pot", 0))
        wait_until(lambda: model.revision in answers_by_revision)
        model.forget_class("pot")
    done.set()
    for reader in readers:
        reader.join()
    assert len(answers_by_revision) > 1
    assert all(len(answers) == 1 for answers in answers_by_revision.values())


def test_a_frame_without_image_or_lens_is_answered(path):
    with Model.open(path, "paper", create=True) as model:
        model.teach_all(make_lessons())
        answer = model.classify(
            replace(render_view("shoe", 7), image=None, lens=None), explain=True
        )
    assert answer.candidates[0].label == "shoe"
    assert {vote.channel for vote in answer.why.votes} == {"sift-dd", "shape-context"}
    assert answer.position_m is answer.size_m is None


def test_classify_raises_when_every_channel_needs_a_missing_image(path):
    depth_alone = replace(render_view("cup", 0), image=None)
    with (
        Model.open(path, "sift-ii", create=True) as model,
        pytest.raises(InputError, match="image"),
    ):
        model.classify(depth_alone)


def test_other_channels_rebuild_from_the_examples(model, path):
    model.close()
    with Model.open(path, "paper") as rebuilt:
        assert get_first_candidate(rebuilt, render_view("shoe", 7)) == "shoe"
    with Model.open(path) as reopened:
        assert (reopened.channels[0], reopened.fusion) == ("sift-ii", "o2nbnn")


def test_naming_the_same_channels_keeps_the_fusion(path):
    Model.open(path, "geometry", "nbnn", create=True).close()
    with Model.open(path, "geometry") as model:
        assert model.fusion == "nbnn"


@pytest.mark.parametrize("correction", [{"group": "second"}, {"image_kind": "grey"}])
def test_teach_corrects_a_stored_example_as_if_it_were_taught_so(model, tmp_path, correction):
    def correct(lesson):
        frame = replace(lesson.frame, image_kind=correction.get("image_kind"))
        return lesson._replace(frame=frame, group=correction.get("group"))

    corrected = [
        correct(lesson) if index < 3 else lesson for index, lesson in enumerate(make_lessons())
    ]
    results = [model.teach(*lesson) for lesson in corrected[:3]]
    assert results == [(example_id, False, None, True) for example_id in (1, 2, 3)]
    assert correction.items() <= vars(model.list_examples("cup")[0]).items()
    model.refit()
    with Model.open(tmp_path / "expected", "geometry", create=True) as expected:
        expected.teach_all(corrected)
        assert model.classes() == expected.classes()
        assert model.classify(render_view("cup", 7)).familiarity == pytest.approx(
            expected.classify(render_view("cup", 7)).familiarity
        )


def test_a_frame_without_a_lens_can_be_corrected_and_then_given_one(model):
    without_lens = replace(render_view("cup", 7), lens=None)
    model.teach("shoe", without_lens)
    assert model.classify(without_lens).label == "shoe"
    assert model.teach("shoe", render_view("cup", 7)).updated
    assert len(model.list_examples("shoe")) == 7
    assert model.get_example_frame(model.list_examples("shoe")[-1].id).lens


def test_colour_counts_where_most_classes_were_taught_without_it(path):
    def frame(colour, seed):
        can = sim.Placed(sim.cylinder(0.04, 0.1).recoloured(colour))
        return sim.render([can], sim.SimCamera(image="colour"), seed).frame

    colours = {"red": (0.8, 0.1, 0.1), "blue": (0.1, 0.1, 0.8)}
    with Model.open(path, "geometry,colour", create=True) as model:
        model.teach_all(
            Lesson(item.label, replace(item.frame, image=None)) for item in make_lessons()
        )
        model.teach_all(Lesson(k, frame(c, seed)) for k, c in colours.items() for seed in range(4))
        assert all(
            get_first_candidate(model, frame(c, s)) == k
            for k, c in colours.items()
            for s in range(4, 9)
        )


def test_reader_refits_when_the_stored_fit_is_out_of_date(path):
    with Model.open(path, "geometry", create=True) as model:
        model._changes.stop()
        for lesson in make_lessons():
            model.teach(lesson.label, lesson.frame)
    with Model.open(path, read_only=True) as model:
        assert all(info.accuracy is not None for info in model.classes())
