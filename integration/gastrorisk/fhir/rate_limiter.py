"""A sliding-window limit on the request rate."""

import threading
from collections import deque


class RateLimiter:
    """Lets at most `requests_per_second` requests start in any one second. Thread-safe."""

    def __init__(self, requests_per_second: float) -> None:
        requests_per_window = max(1, int(requests_per_second))
        self._window_seconds = max(1.0, 1 / requests_per_second)
        self._start_times: deque[float] = deque(maxlen=requests_per_window)
        self._lock = threading.Lock()

    def reserve_delay(self, now: float) -> float:
        """Reserve the next start time, and return the seconds from `now` until then."""
        with self._lock:
            start_time = now
            if len(self._start_times) == self._start_times.maxlen:
                start_time = max(now, self._start_times[0] + self._window_seconds)
            self._start_times.append(start_time)
        return start_time - now
