"""Writers that run in processes of their own, and the check that follows a fault."""

import itertools
import multiprocessing
import os
import random
import resource
import signal
import time

from provenance_es import Entry, Ledger, Policy, StoreError, verify
from provenance_es.store.database import is_url
from tests.support.talk import filler, user

POLICY = Policy(budget=1200)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "provenance_es.ledger", "provenance_es.store.postgres", __name__])


def said(writer, number):
    return user(f"{writer} {number} {filler(number, 200)}")


def take(window, writer, number, ballast=0):
    """`ballast` is a number of bytes that are stored with the message and do not compress."""
    attachment = random.Random(number).randbytes(ballast).hex() or None
    return window.advance(Entry(said(writer, number), attachment=attachment), key=f"{writer} {number}").turn


def stored(location, keys, window="w"):
    """The numbers that each writer stored, in order, once the ledger has verified."""
    report = verify(location, keys=keys)
    assert (report.verdict, report.depth) == ("verified", "evidence"), report
    found = {}
    with Ledger(location, keys, read_only=True) as ledger:
        opened = ledger.window(window)
        for message in map(opened.message, opened.conversation()):
            writer, number, _ = message["content"].split(" ", 2)
            found.setdefault(writer, []).append(int(number))
        assert opened.status().turns == sum(map(len, found.values()))
    return found


def _answering(pipe, start, function, arguments):
    start.wait(120)
    try:
        pipe.send(function(*arguments))
    except Exception as error:
        pipe.send(error)
        raise


def together(function, *argument_lists):
    """Starts the calls at one moment, each in a process of its own, and gives their results."""
    start, running = PROCESSES.Barrier(len(argument_lists)), []
    for arguments in argument_lists:
        ours, theirs = PROCESSES.Pipe(duplex=False)
        running.append((PROCESSES.Process(target=_answering, args=(theirs, start, function, arguments)), ours))
        running[-1][0].start()
        theirs.close()
    results = [pipe.recv() for _, pipe in running]
    for process, _ in running:
        process.join()
    assert [result for result in results if isinstance(result, Exception)] == []
    return results


def write(location, keys, window, writer, count):
    with Ledger(location, keys) as ledger:
        opened, turns = ledger.window(window, POLICY), []
        for number in range(count):
            turns.append(take(opened, writer, number))
            if number % 4 == 3:
                ledger.checkpoint()
        return ledger.key, turns


def initialise_and_write(location, keys, writer):
    if is_url(location):
        from provenance_es import postgres

        postgres.init(location)
    return write(location, keys, "w", writer, 1)


def open_write_and_erase(location, keys, name, count):
    with Ledger(location, keys) as ledger:
        for number in range(count):
            window = ledger.window(f"{name}{number}", POLICY)
            for turn in range(3):
                take(window, name, turn)
            ledger.erase(window.id, 1, actor="dpo", reason="asked")


def write_until_killed(location, keys, first, seed, acknowledge):
    """A timer runs only while a commit does. Its signal has no handler, so it ends the process as SIGKILL would."""
    rng, ledger = random.Random(seed), Ledger(location, keys)
    window, database = ledger.window("w", POLICY), ledger._database
    insert, seconds = database.insert, []

    def fatal_insert(rows):
        start = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 1.5 * min(seconds)) if len(seconds) > 1 else 0)
        insert(rows)
        signal.setitimer(signal.ITIMER_REAL, 0)
        seconds.append(time.perf_counter() - start)

    database.insert = fatal_insert
    for number in itertools.count(first):
        take(window, "a", number)
        acknowledge.send(number)
        if rng.random() < 0.2:
            ledger.checkpoint()


def write_across_a_fork(location, keys, closes_first):
    """Both write, one closes, and the other writes on."""
    ledger = Ledger(location, keys)
    window = ledger.window("w", POLICY)
    take(window, "before", 0)
    closed, closing = os.pipe()
    child = os.fork()
    name, status = "parent" if child else "child", 1
    try:
        for number in range(10):
            if number == 5 and name == closes_first:
                break
            if number == 5:
                os.close(closing)
                os.read(closed, 1)
            take(window, name, number)
        ledger.close()
        if name == closes_first:
            os.close(closing)
        status = 0
    finally:
        if not child:
            os._exit(status)
    return os.waitpid(child, 0)[1]


def write_until_full(window):
    """The number of the turn that failed, and its error."""
    for number in range(2000):
        try:
            take(window, "a", number, ballast=30_000)
        except StoreError as error:
            return number, str(error)
    raise AssertionError("the disk never filled")


def write_through_a_full_disk(location, keys, room):
    with Ledger(location, keys) as ledger:
        window = ledger.window("w", POLICY)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        failed, error = write_until_full(window)
        turns = window.status().turns
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        take(window, "a", failed)
        return failed, turns, error
