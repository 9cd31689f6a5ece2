"""The engine as a child process: messages in on standard input, and out on standard output.

It exits when its input closes, so it never outlives the process that started it.
"""

import argparse
import ctypes
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

from engine.api.errors import InputError, without_message
from engine.api.messages import Fatal, Heartbeat, Message, Ready, decode, encode

_PR_SET_PDEATHSIG = 1
_PROGRESS_SECONDS = 0.1  # of CPU time, which is more than an idle process uses


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--device", required=True)
    parser.add_argument("--heads", type=Path, action="append", required=True)
    parser.add_argument("--language", dest="languages", action="append", default=[])
    parser.add_argument("--guard")
    parser.add_argument("--candidates", type=int)
    parser.add_argument("--recheck", action="store_true")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so is SIGTERM, since the parent drains first
    die_with_parent()
    sys.excepthook = lambda _, error, __: print(without_message(error), file=sys.stderr)

    # Whatever a library prints goes to standard error, not into the stream of messages.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    ready = threading.Event()

    def send(message: Message) -> None:
        if isinstance(message, Ready):
            ready.set()
        output.write(encode(message))  # atomic, since a buffered file locks each write
        output.flush()

    threading.Thread(target=_report_loading, args=(send, ready), daemon=True).start()
    inbox: SimpleQueue[Message] = SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()

    # Imported once the listener runs, since torch takes seconds to load.
    from engine.serving.service import serve
    from engine.serving.starting import EngineOptions

    try:
        serve(EngineOptions(**vars(arguments)), inbox, send)
    except InputError as error:
        send(Fatal(str(error)))
        os._exit(1)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, even if it is hung or stopped."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _report_loading(send: Callable[[Message], None], ready: threading.Event) -> None:
    """Send heartbeats until ready, while the process uses CPU or disk, as a download does."""
    last = resource.getrusage(resource.RUSAGE_SELF)
    while not ready.wait(1):
        now = resource.getrusage(resource.RUSAGE_SELF)
        computed = now.ru_utime + now.ru_stime - last.ru_utime - last.ru_stime > _PROGRESS_SECONDS
        if computed or (now.ru_inblock, now.ru_oublock) != (last.ru_inblock, last.ru_oublock):
            send(Heartbeat())
            last = now


def _listen(inbox: "SimpleQueue[Message]") -> None:
    try:
        # Use a copy of stdin: a thread holding sys.stdin's lock would abort a crashing interpreter.
        for line in os.fdopen(os.dup(sys.stdin.fileno()), "rb"):
            if message := decode(line):
                inbox.put(message)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
