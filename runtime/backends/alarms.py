"""Numbers the errors that a running kernel can report, by leaving the number in a mailbox."""

from __future__ import annotations

from threading import Lock

from kernloom.runtime.errors import KernloomError
from kernloom.runtime.plan import Alarm

_alarms: list[Alarm] = []
_lock = Lock()


def number_of(alarm: Alarm) -> int:
    """From 1, since an empty mailbox holds 0."""
    with _lock:
        if alarm not in _alarms:
            _alarms.append(alarm)
        return _alarms.index(alarm) + 1


def error_of(number: int, remark: str = "") -> KernloomError:
    alarm = _alarms[number - 1]
    error = alarm.error(f"{alarm.kernel}: {alarm.message}{remark}")
    error._names_its_kernel = True
    return error
