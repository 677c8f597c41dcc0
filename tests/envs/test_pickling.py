import pickle

from jaxppo import transport
from jaxppo.envs.backends import pickling
from jaxppo.types import TimeStep


def test_code_that_is_sent_by_value_keeps_its_file_for_tracebacks():
    class Local:
        def step(self):
            return 7

    arrived = pickle.loads(pickling.for_worker(lambda: Local().step()))
    assert (arrived(), arrived.__code__.co_filename) == (7, __file__)


def test_info_travels_by_name_and_not_by_order():
    step = TimeStep(None, 0.0, False, False, 0.0, False, {"b": 2.0, "a": 1.0})
    numbers = transport.numbers_of(step, ["a", "b"])
    assert transport.from_numbers(None, numbers, ["a", "b"]).info == {"a": 1.0, "b": 2.0}
