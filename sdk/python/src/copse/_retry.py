"""When a failed call is repeated."""

import random
import time

from copse._error import CopseError

INITIAL_BACKOFF = 0.05
MAX_BACKOFF = 1.0


class Backoff:
    """Exponential backoff with jitter."""

    def __init__(self, max_delay: float = MAX_BACKOFF) -> None:
        self._max_delay = max_delay
        self._delay = INITIAL_BACKOFF

    def get_next_delay(self) -> float:
        delay, self._delay = self._delay, min(self._delay * 2, self._max_delay)
        return delay * random.uniform(0.5, 1)

    def get_retry_delay(self, error: CopseError, deadline: float) -> float:
        """Raises `error` if it is permanent, or if too little time remains before the monotonic `deadline`."""
        delay = self.get_next_delay()
        if not error.is_transient or time.monotonic() + delay + INITIAL_BACKOFF > deadline:
            raise error
        return delay
