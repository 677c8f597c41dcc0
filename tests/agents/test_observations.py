import jax
import numpy as np
import pytest

from jaxppo import Spec
from jaxppo.agents.observations import ObservationTransform
from jaxppo.networks.config import NetworkConfig


def measured(spec, rollouts, **settings):
    """Return the transform as a function, once it has seen some rollouts of [T, N, ...]."""
    transform = ObservationTransform(spec, NetworkConfig(**settings))
    statistics, update = transform.init(), jax.jit(transform.update)
    for obs in rollouts:
        statistics = update(statistics, obs, np.ones(obs.shape[:2], bool))
    return lambda obs: jax.jit(transform.apply)(statistics, obs)


def pictures(*rows):
    """A batch of pictures that are one row high, each given as a row for each channel."""
    return np.array(rows, np.uint8)[:, :, None]


def test_plain_pictures_and_vectors_pass_as_they_are():
    for spec, obs in (
        (Spec((1, 1, 2), 2, True), pictures([[3, 250]])),
        (Spec((2,), 2, True), np.array([[300, 1e5]], np.float32)),
    ):
        np.testing.assert_array_equal(measured(spec, [obs[None]])(obs), obs, strict=True)


def test_centring_subtracts_a_background_that_is_measured_once_and_keeps_every_level():
    early = np.stack([pictures([[9, 9, 9]], [[9, 9, 9]]), pictures([[0, 0, 200]], [[0, 0, 240]])])
    later = np.full_like(early, 77)
    transform = measured(Spec((1, 1, 3), 2, True), [early, later], pixels="centred")
    assert transform(pictures([[140, 255, 0]])).ravel().tolist() == [140, 255, -220]


def test_motion_is_the_differences_of_a_stack_and_then_its_newest_frame_dimmed():
    background = pictures([[10, 10], [10, 10], [20, 20]])[None]
    transform = measured(Spec((1, 1, 2), 2, True, stack=3), [background], pixels="motion")
    levels = transform(pictures([[0, 255], [255, 0], [250, 1]]))
    assert levels[0, :, 0].tolist() == [[255, -255], [-5, 1], [230 / 4, -19 / 4]]


def test_each_channel_is_scaled_by_the_power_of_two_that_suits_its_greatest_contrast():
    strong = pictures([[0, 255], [0, 5], [0, 1], [0, 0]])
    transform = measured(Spec((4, 1, 2), 2, True), [strong[None], strong[None] // 2], norm_obs=True)
    assert transform(np.ones_like(strong))[0, :, 0, 0].tolist() == [1, 32, 128, 1]


def test_contrast_is_measured_from_the_background():
    seen = pictures([[100, 200]], [[100, 206]])
    transform = measured(Spec((1, 1, 2), 2, True), [seen[None]], pixels="centred", norm_obs=True)
    assert transform(pictures([[101, 200]])).ravel().tolist() == [64, -3 * 64]


@pytest.mark.parametrize(
    ("clip_inputs", "outliers"), [(False, [11, 12, -11]), (True, [10, 10, -10])]
)
def test_vectors_are_standardised_and_outliers_stay_apart_unless_clipped(clip_inputs, outliers):
    seen = np.array([[[298], [302]]], np.float32)
    transform = measured(Spec((1,), 2, True), [seen], norm_obs=True, clip_inputs=clip_inputs)
    deviations = np.array([[0], [-1.5], [10], [10 + 64], [10 + 128], [-10 - 64]], np.float32)
    standardised = transform(300 + 2 * deviations)[:, 0]
    np.testing.assert_allclose(standardised, [0, -1.5, 10, *outliers], rtol=1e-5)


def test_clipped_pictures_are_bytes_around_mid_grey():
    background = pictures([[0, 0, 200, 200]])[None]
    spec = Spec((1, 1, 4), 2, True)
    levels = measured(spec, [background], pixels="centred", clip_inputs=True)(
        pictures([[140, 255, 190, 0]])
    )
    np.testing.assert_array_equal(levels, pictures([[255, 255, 118, 0]]), strict=True)
