"""Running a call beside the main thread, in such a way that Ctrl-C never waits for it."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future


def start[Result](call: Callable[[], Result], *, in_thread: bool = True) -> Future[Result]:
    """Like an executor's `submit`, but with a daemon thread. Without `in_thread` it returns when done."""
    future: Future[Result] = Future()

    def settle() -> None:
        try:
            future.set_result(call())
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a cancelled Dask future raises no Exception
            future.set_exception(error)

    if in_thread:
        # The copied context carries the caller's Dask annotations along.
        threading.Thread(target=contextvars.copy_context().run, args=[settle], daemon=True).start()
    else:
        settle()
    return future
