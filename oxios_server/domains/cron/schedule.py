"""When a job fires. Times are arguments, in seconds since the epoch."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from oxios.errors import InvalidRequest
from oxios_server.domains.cron.crontab import plain

# A firing that is later than this was missed.
GRACE_SECONDS = 60
NEVER = float("inf")


@dataclass(frozen=True)
class Step:
    # The scheduled time to fire for, if any.
    fire: float | None
    # The first of the times that passed with no firing, if any did.
    missed: float | None
    next: float


@dataclass(frozen=True)
class Schedule:
    expression: str
    time_zone: str = ""
    catch_up: bool = False

    def after(self, now: float) -> float:
        """The first time later than `now`. Raises InvalidRequest."""

        try:
            times = CronSim(plain(self.expression), datetime.fromtimestamp(now, self._zone()))
        except (CronSimError, ValueError) as error:
            raise InvalidRequest(
                f"{self.expression[:100]!r} is not a cron expression: {str(error).lower()}",
                remedy="write MINUTE HOUR DAY MONTH WEEKDAY, such as '30 9 * * MON-FRI'",
            ) from None
        # In an hour that the clocks repeat, it first offers the time that has already been.
        return next((at for time in times if (at := time.timestamp()) > now), NEVER)

    def step(self, due: float, now: float) -> Step:
        """What to do at `now` about a job that was due at `due`. It never fires more than once."""
        following = self.after(now)
        if now - due <= GRACE_SECONDS:
            return Step(due, None, following)
        if (recent := self.after(now - GRACE_SECONDS)) <= now:
            return Step(recent, due, following)
        return Step(due, None, following) if self.catch_up else Step(None, due, following)

    def _zone(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.time_zone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidRequest(
                f"{self.time_zone[:100]!r} is not a time zone, such as Europe/Paris"
            ) from None
