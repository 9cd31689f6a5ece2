"""What the engine process does: loads the model, then serves messages and watches for new heads."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from engine.catalog import GUARD_HEAD, head_files
from engine.errors import InputError
from engine.first_start import fit_missing
from engine.heads import find_heads
from engine.messages import Alive, Cancel, Message, Ready, Request
from engine.model import Model
from engine.scheduler import Engine
from engine.steering import Steering
from engine.tuning import Tuning

_REST_SECONDS = 10  # with no request, after which the work that all topics share is done ahead
_LOOK_SECONDS = 0.5  # between looks for heads that have been trained, replaced or removed


def serve(
    arguments: Namespace, inbox: SimpleQueue[Message], send: Callable[[Message], None]
) -> None:
    model = Model.load(arguments.model, arguments.device, code=arguments.language)
    fingerprint, folders = model.checkpoint.fingerprint, arguments.heads
    fit_missing(model, folders)
    files, looked = head_files(fingerprint, folders), time.monotonic()
    steering = Steering(model, folders, Tuning(), guarded=not arguments.unguarded)
    engine, device = Engine(steering), str(model.network.device)

    def announce() -> None:
        offered = list(steering.sentiments)
        send(Ready(arguments.model, fingerprint, model.path, device, offered, engine.slots))

    announce()
    worked = time.monotonic()
    while True:
        rested = time.monotonic() > worked + _REST_SECONDS
        while not engine.busy and inbox.empty():
            if not (engine.tidy() or (rested and steering.offsets.prepare())):
                break
        with suppress(Empty):
            while True:
                match inbox.get(not engine.busy, _LOOK_SECONDS):
                    case Request() as request:
                        engine.submit(request)
                    case Cancel(id=request_id):
                        engine.cancel(request_id)
        if time.monotonic() > looked + _LOOK_SECONDS:
            before, files, looked = files, head_files(fingerprint, folders), time.monotonic()
            if files != before:
                try:
                    heads = find_heads(fingerprint, folders)
                    if steering.guard:  # deleting its file must not switch the guard off
                        heads.setdefault(GUARD_HEAD, steering.guard.head)
                    steering.use(heads)
                    announce()
                except InputError as error:
                    print(f"{error} The heads stay as they were.", file=sys.stderr)
        if engine.busy:
            for event in engine.step():
                send(event)
            send(Alive())
            worked = time.monotonic()
