"""Installs a host's signal handlers.

`loop.add_signal_handler` is unsuitable. Its callback cannot run while a step handler blocks the event loop, and a
forked child inherits it, so `multiprocessing.Process.terminate` would stop the host instead of the child.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

MAX_HANDLED_SIGNALS = 2

# For each active `handle_signals`, outermost first: the handlers that it replaced.
replaced_handlers: list[dict[signal.Signals, Any]] = []
fork_state = threading.local()


def restore_handlers(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def handle_signals(signals: Iterable[signal.Signals], on_signal: Callable[[], None]) -> Iterator[None]:
    """Calls `on_signal` for the first two of `signals` that arrive. A later one goes to its previous handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.getsignal(number) for number in signals if is_main_thread}
    signal_count = 0

    def handle_signal(*_: object) -> None:
        nonlocal signal_count
        signal_count += 1
        if signal_count == MAX_HANDLED_SIGNALS:
            restore_handlers(previous_handlers)
        on_signal()

    replaced_handlers.append(previous_handlers)
    try:
        for number in previous_handlers:
            signal.signal(number, handle_signal)
        yield
    finally:
        restore_handlers(previous_handlers)
        replaced_handlers.remove(previous_handlers)


def block_signals() -> None:
    """Python discards a signal that a child receives before its fork hooks run, unless the signal is blocked."""
    signals = {number for handlers in replaced_handlers for number in handlers}
    fork_state.blocked_signals = signals - signal.pthread_sigmask(signal.SIG_BLOCK, signals)


def unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fork_state.blocked_signals)


def reset_child_signals() -> None:
    for handlers in reversed(replaced_handlers):
        restore_handlers(handlers)
    unblock_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=block_signals, after_in_parent=unblock_signals, after_in_child=reset_child_signals)
