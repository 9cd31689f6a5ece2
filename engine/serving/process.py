"""The engine as a child process: messages in on standard input, and out on standard output.

It exits when its input closes, so it never outlives the process that started it.
"""

import argparse
import ctypes
import os
import signal
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from engine.api.errors import InputError, without_message
from engine.api.messages import Fatal, Message, decode, encode

_PR_SET_PDEATHSIG = 1


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--heads", type=Path, action="append", required=True)
    parser.add_argument("--language", required=True)
    parser.add_argument("--unguarded", action="store_true")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # and so is a service's stop, which drains first
    if sys.platform == "linux":  # die with the parent even when hung
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.excepthook = lambda _, error, __: print(without_message(error), file=sys.stderr)

    # Whatever a library prints goes to standard error, not into the stream of messages.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(message: Message) -> None:
        output.write(encode(message))
        output.flush()

    inbox: SimpleQueue[Message] = SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()

    # Imported once the listener runs, since torch takes seconds to load.
    from engine.serving.service import serve

    try:
        serve(arguments, inbox, send)
    except InputError as error:
        send(Fatal(str(error)))
        os._exit(1)


def _listen(inbox: "SimpleQueue[Message]") -> None:
    try:
        # A file of its own: a thread that holds sys.stdin's lock would abort a crashing
        # interpreter.
        for line in os.fdopen(os.dup(sys.stdin.fileno()), "rb"):
            if message := decode(line):
                inbox.put(message)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
