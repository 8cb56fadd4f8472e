import pytest

from fedmask_server.federation.pace import PaceConfig, Pacer


@pytest.fixture
def times():
    return [0]


@pytest.fixture
def pacer(times):
    return Pacer(PaceConfig(grace_seconds=3, straggler_interval=100), lambda: times[-1])


def test_grace_is_spent_by_lag_and_refills_at_half_speed(pacer, times):
    times.append(2)
    pacer.record_lag("a", 2)
    assert [pacer.get_grace("a", time) for time in (2, 4, 99)] == [1, 2, 3]
    assert pacer.get_grace("b", 2) == 3


def test_debt_of_a_long_lag_is_bounded(pacer, times):
    times.append(1400)
    pacer.record_lag("a", 1400)
    assert [pacer.get_grace("a", time) for time in (1400, 1406, 1412)] == [0, 0, 3]


def test_slow_task_is_remembered_until_a_prompt_one(pacer):
    pacer.record_lag("a", 61, is_task=True)
    pacer.record_lag("a", 0)
    assert pacer.slow_task_names == {"a"}
    pacer.record_lag("a", 59, is_task=True)
    assert pacer.slow_task_names == set()
    assert pacer.get_grace("a", 0) == 3


def test_inclusive_round_follows_an_omission_and_takes_at_most_half_of_the_time(pacer, times):
    def is_inclusive_at(time):
        times.append(time)
        pacer.start_try("ab", required_names="a")
        return "b" in pacer.awaited_names

    pacer.finish_round(1, has_omitted_clients=False)
    assert not is_inclusive_at(1000)
    pacer.finish_round(1, has_omitted_clients=True)
    assert not is_inclusive_at(1099)
    pacer.finish_round(1, has_omitted_clients=True)
    assert is_inclusive_at(1100)

    times.append(1600)
    pacer.finish_round(500, has_omitted_clients=False)
    assert not is_inclusive_at(1601)
    pacer.finish_round(1, has_omitted_clients=True)
    assert not is_inclusive_at(2099)
    assert is_inclusive_at(2100)
