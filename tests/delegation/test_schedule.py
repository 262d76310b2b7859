from datetime import datetime

import pytest

from oxios import InvalidRequest
from oxios_server.domains.cron.schedule import Schedule, Step

NEW_YORK = "America/New_York"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def following(schedule, start, count):
    now = at(start)
    return [now := schedule.after(now) for _ in range(count)]


def test_a_time_that_the_clocks_skip_fires_right_after_the_jump():
    times = following(Schedule("30 2 * * *", NEW_YORK), "2026-03-07T12:00-05:00", 2)
    assert times == [at("2026-03-08T03:00-04:00"), at("2026-03-09T02:30-04:00")]


def test_a_time_that_the_clocks_repeat_fires_once():
    schedule = Schedule("30 1 * * *", NEW_YORK)
    times = following(schedule, "2026-10-31T12:00-04:00", 2)
    assert times == [at("2026-11-01T01:30-04:00"), at("2026-11-02T01:30-05:00")]
    # Asked in the second pass of that hour, as after a restart.
    assert schedule.after(at("2026-11-01T01:10-05:00")) == times[1]


@pytest.mark.parametrize("start", ["2026-03-08T00:00-05:00", "2026-11-01T00:00-04:00"])
def test_an_hourly_job_keeps_its_interval_through_both_changes(start):
    times = following(Schedule("0 * * * *", NEW_YORK), start, 4)
    assert times == [at(start) + 3600 * hours for hours in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("now", "catch_up", "step"),
    [
        (3600, False, Step(3600, None, 7200)),
        (3660, False, Step(3600, None, 7200)),
        (3661, False, Step(None, 3600, 7200)),
        (37_000, False, Step(None, 3600, 39_600)),
        (37_000, True, Step(3600, None, 39_600)),
        # Back just in time for a later one.
        (36_010, False, Step(36_000, 3600, 39_600)),
        (36_010, True, Step(36_000, 3600, 39_600)),
    ],
)
def test_downtime_gives_one_firing_at_most(now, catch_up, step):
    assert Schedule("0 * * * *", catch_up=catch_up).step(3600, now) == step


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("@daily", "0 0 * * *"),
        (" @Hourly\n", "0 * * * *"),
        ("@weekly", "0 0 * * SUN"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 JAN *"),
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * fri-mon,wed", "0 9 * * 5,6,0,1,3"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * Monday-Thurs", "0 9 * * 1-4"),
        ("0 9 1 November-Feb *", "0 9 1 11,12,1,2 *"),
        ("0 22-6/3 * * *", "0 22,1,4 * * *"),
        ("0 0 30-2 * *", "0 0 30,31,1,2 * *"),
        ("58-1 0 12 ? * MON#2", "58,59,0,1 0 12 * * 1#2"),
        ("0 12 L * ?", "0 12 L * *"),
    ],
)
def test_the_forms_of_other_schedulers_mean_what_they_do_there(written, meant):
    times = [
        following(Schedule(text, NEW_YORK), "2026-01-01T00:00Z", 30) for text in (written, meant)
    ]
    assert times[0] == times[1]


@pytest.mark.parametrize(
    "expression",
    [
        *("", "* * *", "61 * * * *", "0 0 31 2 *", "*/0 * * * *", "@reboot", "@daily 5"),
        *("0 25-2 * * *", "0 0 * * 8-1", "0 0 * * MONTH", "0 0 * MON *", "0 0 12 ? * 2"),
    ],
)
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(InvalidRequest, match="not a cron expression"):
        Schedule(expression).after(0)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../x", "America", "a\0"])
def test_a_bad_time_zone_is_refused(zone):
    with pytest.raises(InvalidRequest, match="not a time zone"):
        Schedule("* * * * *", zone).after(0)
