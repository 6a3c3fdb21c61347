import threading

import pytest

from parsimon.runtime.lockstep import in_shared_pass, map_in_lockstep


class Squares:
    def __init__(self):
        self.passes = []

    def serve(self, questions):
        if -1 in questions:
            raise ValueError("negative")
        if -2 in questions:
            raise KeyboardInterrupt
        self.passes.append(sorted(questions))
        return [question**2 for question in questions]

    def sum_to(self, count):
        return sum(in_shared_pass(self.serve, i) for i in range(count))


def test_jobs_of_any_length_share_each_pass():
    squares = Squares()
    assert map_in_lockstep(squares.sum_to, [3, 0, 2]) == [5, 0, 1]
    assert squares.passes == [[0, 0], [1, 1], [2]]


def test_jobs_that_a_job_starts_join_the_same_passes():
    squares = Squares()
    found = map_in_lockstep(
        lambda counts: sum(map_in_lockstep(squares.sum_to, counts)) + squares.sum_to(1), [[2, 3], [4]]
    )
    assert found == [6, 14]
    assert squares.passes == [[0, 0, 0], [1, 1, 1], [2, 2], [0, 3], [0]]


def test_an_error_reaches_only_the_job_that_caused_it():
    squares = Squares()

    def job(question):
        try:
            return in_shared_pass(squares.serve, question)
        except ValueError:
            return None

    assert map_in_lockstep(job, [2, -1, 3]) == [4, None, 9]


def test_an_interrupt_ends_every_job():
    squares, threads = Squares(), []

    def job(question):
        threads.append(threading.current_thread())
        while True:
            in_shared_pass(squares.serve, question)

    with pytest.raises(KeyboardInterrupt):
        map_in_lockstep(job, [1, -2, 3])
    for thread in threads:
        thread.join(60)
    assert len(threads) == 3 and not any(thread.is_alive() for thread in threads)
