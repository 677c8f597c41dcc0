import flax.linen as nn
import jax
import numpy as np

from jaxppo.networks.batch_norm import STATISTICS, BatchNorm, refresh_statistics
from jaxppo.networks.conv import ConvStack
from jaxppo.networks.conv_layer import ConvLayer


def test_refreshed_statistics_normalise_the_batch_that_they_measured():
    stack = ConvStack([ConvLayer(3, 2, 1, slope=1.0, norm="frozen")], scale=1.0, gain=None)
    pictures = np.random.default_rng(0).normal(5, 2, (8, 4, 6, 6)).astype(np.float32)

    @jax.jit
    def features():
        variables = stack.init(jax.random.key(0), pictures)
        variables = refresh_statistics(stack, variables, pictures, mean_over_devices=lambda x: x)
        return stack.apply(variables, pictures)

    by_channel = np.reshape(features(), (-1, 3))
    np.testing.assert_allclose(by_channel.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(by_channel.std(0), 1, atol=1e-4)


def test_every_device_gets_the_mean_of_their_statistics():
    norm = BatchNorm(2, per_sample=False)
    shards = np.random.default_rng(0).normal(size=(3, 4, 5, 5, 2)).astype(np.float32)

    def refreshed_mean(x):
        variables = refresh_statistics(
            norm,
            norm.init(jax.random.key(0), x),
            x,
            mean_over_devices=lambda tree: jax.lax.pmean(tree, "devices"),
        )
        return variables[STATISTICS]["mean"]

    means = jax.jit(jax.vmap(refreshed_mean, axis_name="devices"))(shards)
    np.testing.assert_allclose(means, [shards.mean((0, 1, 2, 3))] * 3, atol=1e-6)


def test_a_network_without_statistics_is_left_alone():
    variables = {"params": {}}
    assert refresh_statistics(nn.Dense(1), variables, mean_over_devices=lambda x: x) is variables
