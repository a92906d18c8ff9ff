"""Cross-validation, fusion, the cascade and the open-set decision, on synthetic distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import Frame, InputError
from rangesight.models.cascade import CascadePolicy
from rangesight.models.channels import Channel, Sight
from rangesight.models.channels.channel import unit
from rangesight.models.fitting.cross_validation import NO_FOLD, assign_folds, subsample_classes
from rangesight.models.fitting.fitted_parameters import fit_parameters
from rangesight.models.fitting.novelty import fit_open_set_detector
from rangesight.models.fusion import DistanceTensor, Fusion
from rangesight.models.fusion.o2nbnn import solve_weights
from rangesight.models.matching.class_descriptors import Example, TaughtClass
from rangesight.models.snapshot import FeatureConfig, ModelSnapshot
from rangesight.models.view import View

BLEND = Fusion.parse("blend")


def make_tensor(channels, distances):
    """`distances` is (views, channels, classes), for both the nearest and the centre."""
    distances = np.array(distances, float)[:, :, None].repeat(2, axis=2)
    class_ids = np.arange(distances.shape[-1])
    return DistanceTensor(channels, class_ids, distances, np.ones(distances.shape[:2]))


@given(
    st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=2, max_size=40), st.integers(2, 10)
)
def test_assign_folds_uses_several_folds_of_whole_groups_or_time_blocks(groups, fold_count):
    folds = assign_folds(groups, fold_count)
    assert len(set(folds)) > 1
    is_in_time_order = (np.diff(folds) >= 0).all()
    assert is_in_time_order or len(set(zip(groups, folds, strict=True))) == len(set(groups))


def test_assign_folds_never_holds_out_an_only_example():
    assert assign_folds(["a"], 3).tolist() == [NO_FOLD]


def test_subsample_classes_is_bounded_and_keeps_small_classes_whole():
    example = Example(1, None, Sight.DEPTH, {})
    sample = subsample_classes([TaughtClass(n, "", (example,) * n) for n in (2, 30, 20_000)])
    assert [len(taught_class.examples) for taught_class in sample] == [2, 30, 1248]


def test_solve_weights_finds_the_smallest_weights_with_unit_margin():
    costs = np.array([[[0, 0.5], [0.5, 0.5]], [[0.5, 0.5], [0, 0.5]]] * 4)
    actual = solve_weights(costs, np.array([0, 1] * 4), 2, r=0.1)
    assert actual == pytest.approx(np.array([[2, 0]] * 2))


@pytest.mark.parametrize("name", ["blend", "o2nbnn"])
def test_fusion_learns_to_ignore_a_noise_channel(name):
    truth = np.arange(600) % 5
    distances = np.random.default_rng(0).uniform(0.3, 0.6, (600, 2, 5))
    distances[np.arange(600), 1, truth] *= 0.55
    tensor = make_tensor([Channel(n, None, "local") for n in ("noise", "signal")], distances)
    rule = Fusion.parse(name).fit(tensor.select_views(np.arange(300)), truth[:300])
    is_fused_correct = rule.compute_logits(tensor).argmax(axis=1) == truth
    is_signal_correct = distances[:, 1].argmin(axis=1) == truth
    assert is_fused_correct[300:].mean() >= is_signal_correct[300:].mean() - 0.03
    assert rule.get_channel_weights()[1] > 0.75


@pytest.mark.parametrize(("needs", "is_promoted"), [(Sight.DEPTH, True), (Sight.COLOUR, False)])
def test_blend_promotes_shape_but_not_colour_when_it_is_best_alone(needs, is_promoted):
    truth = np.arange(60) % 5
    distances = np.random.default_rng(0).uniform(0.4, 0.6, (60, 2, 5))
    distances[np.arange(60), :, truth] *= (0.72, 0.45)
    main = Channel("main", None, "whole", Sight.GREY, weight=10)
    tensor = make_tensor([main, Channel("other", None, "whole", needs)], distances)
    main_weight, other_weight = BLEND.fit(tensor, truth).weights.sum(axis=1)
    assert (other_weight > main_weight) == is_promoted


@pytest.mark.parametrize("text", ["best", "o2nbnn:r=-1", "o2nbnn:r=nan", "blend:r=1", "onbnn:x=1"])
def test_fusion_parse_rejects_invalid_names(text):
    with pytest.raises(InputError):
        Fusion.parse(text)


def fit_familiarity(own_distance, other_distance):
    """Return familiarity as a function of the distances to four classes, in typical distances."""
    truth, channels = (
        np.arange(80) % 4,
        [Channel("appearance", None, "whole", weight=10, typical=1)],
    )
    distances = np.where(truth[:, None] == np.arange(4), own_distance, other_distance)
    distances = distances * np.random.default_rng(0).uniform(0.9, 1.1, distances.shape)
    tensor = make_tensor(channels, distances[:, None])
    rule = BLEND.fit(tensor, truth)
    detector = fit_open_set_detector(tensor, truth, rule, np.ones(1, bool))

    def compute_familiarity(*query_distances):
        query = make_tensor(channels, [[query_distances]])
        score = detector.compute_novelty_terms(query, rule.compute_logits(query)).sum()
        return detector.compute_familiarity(score, int(np.argmin(query_distances)))

    return compute_familiarity


def test_near_duplicate_examples_do_not_tighten_the_threshold():
    assert fit_familiarity(0.05, 3)(1.7, 3, 3, 3) > 0.5


def test_similar_classes_tighten_the_threshold_and_varied_ones_relax_it():
    assert fit_familiarity(0.3, 1)(1.75, 3, 3, 3) < 0.5
    assert fit_familiarity(2.4, 3.3)(2.4, 3.3, 3.3, 3.3) > 0.5


def test_ambiguity_lowers_familiarity_and_a_margin_never_excuses_distance():
    compute_familiarity = fit_familiarity(0.5, 3)
    assert compute_familiarity(1.75, 3, 3, 3) > 0.5 > compute_familiarity(1.75, 1.76, 3, 3)
    assert compute_familiarity(2.5, 99, 99, 99) < 0.5
    assert (np.diff([compute_familiarity(d, 9, 9, 9) for d in np.linspace(0, 5, 20)]) < 0).all()


def test_cascade_computes_the_second_pass_only_for_uncertain_views():
    rng, calls = np.random.default_rng(0), []
    # The first input cannot separate classes 1 and 2; the second can.
    centres = {"first": np.eye(8)[[0, 1, 1]], "second": np.eye(8)[[0, 1, 2]]}

    def draw_descriptor(name, index):
        return unit(centres[name][index] + rng.normal(0, 0.05, (1, 8))).astype(np.float32)

    def make_channel(name):
        def describe_view(view, _):
            calls.append(name)
            return draw_descriptor(name, view.shared["class"])

        return Channel(name, describe_view, "whole", weight=5, network=name)

    def draw_example(index):
        return Example(0, None, Sight.DEPTH, {n: draw_descriptor(n, index)[None] for n in centres})

    channels = tuple(map(make_channel, centres))
    classes = [TaughtClass(i, str(i), tuple(map(draw_example, [i] * 6))) for i in range(3)]
    fit = fit_parameters(channels, BLEND, classes)
    snapshot = ModelSnapshot(1, FeatureConfig(channels, BLEND, {}), classes, fit)
    view = View(Frame(np.ones((8, 8))))
    for index, max_confidence, expected_calls in ((0, 0.9, 1), (2, 0.9, 2), (2, 0.3, 1)):
        view.shared["class"] = index
        calls.clear()
        prediction = snapshot.classify_view(view, policy=CascadePolicy(max_confidence))
        assert len(calls) == expected_calls
        assert (prediction.confidence > 0.9 and prediction.label == str(index)) == (
            max_confidence > 0.5
        )
