"""Jobs that share their passes over data which are dear to read.

Each job runs on a thread of its own until it asks for a pass. Once all are waiting, one pass serves them all.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from operator import call
from typing import Any, NamedTuple, TypeVar

from parsimon.runtime.threads import allowed_threads, serial_blas, slices

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = 20.0  # seconds. A job may be held up by a lock that a waiting one has, so nobody waits for ever
_local = threading.local()


class _Request(NamedTuple):
    serve: Callable[[list[Any]], list[Any]]
    question: Any
    answer: Future[Any]


class _Group:
    def __init__(self) -> None:
        self.changed, self.turns = threading.Condition(), threading.Semaphore(allowed_threads())
        self.running, self.is_cancelled = 0, False
        self.requests: list[_Request] = []

    def count(self, change: int, *requests: _Request) -> None:
        with self.changed:
            if self.is_cancelled and requests:
                raise CancelledError
            self.running += change
            self.requests += requests
            self.changed.notify()

    def wait_for(self, answer: Future[Any]) -> Any:
        """Another job has this one's turn meanwhile."""
        if _local.has_turn:
            self.turns.release()
        _local.has_turn = False
        result = answer.result()
        _local.has_turn = self.turns.acquire(timeout=_PATIENCE)
        return result

    def lead(self, done: Future[Any]) -> None:
        """Make the passes, until the jobs have ended."""
        requests: list[_Request] = []
        try:
            while not done.done():
                with self.changed:
                    self.changed.wait_for(lambda: done.done() or (self.requests and not self.running), _PATIENCE)
                    requests, self.requests = self.requests, []
                    self.running += len(requests)
                for serve in dict.fromkeys(request.serve for request in requests):
                    _answer([request for request in requests if request.serve == serve])
        finally:
            with self.changed:
                self.is_cancelled = True
                for request in requests + self.requests:
                    request.answer.cancel()


def _answer(requests: list[_Request]) -> None:
    try:
        answers = requests[0].serve([request.question for request in requests])
    except Exception as error:
        if len(requests) == 1:
            requests[0].answer.set_exception(error)
        else:  # it may be the fault of only one
            for request in requests:
                _answer([request])
        return
    for request, answer in zip(requests, answers, strict=True):
        request.answer.set_result(answer)


def is_in_lockstep() -> bool:
    return hasattr(_local, "group")


def in_shared_pass(serve: Callable[[list[Any]], list[Any]], question: Any) -> Any:
    """`serve` answers a list of questions in one pass. Jobs share it if theirs are equal."""
    if not is_in_lockstep():
        return serve([question])[0]
    _local.group.count(-1, request := _Request(serve, question, Future()))
    return _local.group.wait_for(request.answer)


def map_in_lockstep(function: Callable[[Item], Result], items: Sequence[Item], most: int = 10) -> list[Result]:
    """`function` of each item, in order, with at most `most` under way. A job may start jobs of its own."""
    if len(items) < 2:
        return list(map(function, items))
    return [result for part in slices(len(items), most) for result in _together(function, items[part])]


def each(is_chunked: bool, *jobs: Callable[[], Any]) -> list[Any]:
    """Their results. On data in chunks they run in lockstep, and otherwise in turn."""
    return map_in_lockstep(call, jobs) if is_chunked else [job() for job in jobs]


def _together(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    is_nested = is_in_lockstep()
    group: _Group = _local.group if is_nested else _Group()
    results: list[Future[Result]] = [Future() for _ in items]
    done: Future[None] = Future()

    def run(item: Item, result: Future[Result]) -> None:
        _local.group, _local.has_turn = group, group.turns.acquire()
        try:
            settle, outcome = result.set_result, function(item)
        except BaseException as error:
            settle, outcome = result.set_exception, error  # type: ignore[assignment]
        if _local.has_turn:
            group.turns.release()
        with group.changed:
            settle(outcome)
            if is_last := all(each.done() for each in results):
                done.set_result(None)
            group.count(0 if is_last else -1)  # the job that started them runs again

    group.count(len(items) - is_nested)
    with serial_blas():
        for item, result in zip(items, results, strict=True):
            threading.Thread(target=copy_context().run, args=(run, item, result), daemon=True).start()
        if is_nested:
            group.wait_for(done)
        else:
            group.lead(done)
    return [result.result() for result in results]
