"""The rows that the schedule editor shows."""

import random

from fedmask.common.schedule import WeeklySchedule
from fedmask_client.dashboard.schedule_windows import ScheduleWindow, list_schedule_windows

DAY_NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def format_windows(windows):
    """Write `windows` as the page does."""
    return ";".join(
        f"{','.join(DAY_NAMES[day] for day in window.days)} "
        f"{window.start}-{window.end.replace('00:00', '24:00')}"
        for window in windows
    )


def test_days_with_equal_times_share_a_window():
    assert list_schedule_windows(WeeklySchedule.parse("sun-tue 22:00-06:00; thu,fri")) == [
        ScheduleWindow([0, 1, 6], "22:00", "06:00"),
        ScheduleWindow([3, 4], "00:00", "00:00"),
    ]


def test_windows_cover_the_same_minutes():
    rng = random.Random(0)

    def sample_window():
        start, end = rng.sample(["00:00", "00:01", "06:30", "12:00", "23:59"], 2)
        times = rng.choice(["", f"{start}-{end}", f"{start}-24:00"])
        return f"{rng.choice(DAY_NAMES)}-{rng.choice(DAY_NAMES)} {times}"

    texts = [";".join(sample_window() for _ in range(rng.randint(1, 3))) for _ in range(50)]
    for text in ["mon-sun", *texts]:
        schedule = WeeklySchedule.parse(text)
        assert WeeklySchedule.parse(format_windows(list_schedule_windows(schedule))) == schedule
