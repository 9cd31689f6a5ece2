import signal
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.jobs.fair_queue import MAX_AT_ONCE, NOBODY, FairQueue, Place, Ticket
from bot.jobs.queue import MAX_JOBS_EACH
from tests.telegram_server.server import until


def test_a_flood_over_many_chats_delays_another_person_by_one_job():
    fair_queue = FairQueue(lambda: 1, per_minute=1e6)
    for number in range(500):
        fair_queue.join(Ticket(1, f"chat {number % 50}"))
    (running,) = fair_queue.admit()
    fair_queue.join(other := Ticket(2, "other"))
    assert (list(fair_queue.admit()), fair_queue.position(other)) == ([], 1)
    fair_queue.leave(running)
    assert list(fair_queue.admit()) == [other]


def test_someone_over_their_rate_waits_and_others_do_not(monkeypatch):
    now = 100.0
    monkeypatch.setattr("bot.core.clock.monotonic", lambda: now)
    fair_queue, served = FairQueue(lambda: 8, per_minute=3), []
    for user in [1] * 5 + [2]:
        fair_queue.join(Ticket(user, str(user)))
    for _ in range(25):
        for ticket in list(fair_queue.admit()):
            served.append(ticket.user)
            fair_queue.leave(ticket)
        now += 1
    assert served == [1, 2, 1, 1, 1]


def test_background_jobs_go_last_and_one_at_a_time_unless_someone_waits_behind_one():
    queue = FairQueue(lambda: 2, per_minute=1)
    first, second, person = Ticket(NOBODY, "a"), Ticket(NOBODY, "b"), Ticket(1, "c")
    for ticket in (first, second, person):
        queue.join(ticket)
    assert list(queue.admit()) == [person, first]
    queue.leave(person)
    assert list(queue.admit()) == []
    queue.join(waiting := Ticket(2, "b"))
    assert list(queue.admit()) == [second]
    queue.leave(second)
    assert list(queue.admit()) == [waiting]  # whose one job a minute was not spent on it


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from("abcde"))), st.randoms())
def test_every_job_goes_once_in_its_lanes_order_within_the_limits(jobs, random):
    fair_queue = FairQueue(lambda: 3, per_minute=1e6)
    tickets, running, order = [Ticket(*job) for job in jobs], [], []
    for ticket in tickets:
        fair_queue.join(ticket)
    while fair_queue.lanes:
        before = len(running)
        running += fair_queue.admit()
        users = [ticket.user for ticket in running]
        assert len({ticket.lane for ticket in running}) == len(running) <= 3
        for ticket in running[before:]:  # past the limit, only for the sake of another who waits
            others = {each.user for each in fair_queue.lanes[ticket.lane]} - {ticket.user}
            assert others or users[: running.index(ticket)].count(ticket.user) < MAX_AT_ONCE
        order.append(running.pop(random.randrange(len(running))))
        fair_queue.leave(order[-1])
    key = attrgetter("lane", "user")
    assert sorted(order, key=key) == sorted(tickets, key=key)


@pytest.mark.parametrize(
    ("joining", "expected"),
    [
        ("a1 a2 a3 b1 b2 c1", "a1 b1 c1 a2 b2 a3"),
        ("a1 a-undo a3 b1", "a1 a-undo b1 a3"),
        ("a1 a2 b-end c1", "a1 a2 b-end c1"),
        ("a1 a2 b-poll", "b-poll a1 a2"),
    ],
)
def test_people_take_turns_within_a_story(joining, expected):
    places = {"undo": Place.ATTACHED, "end": Place.LAST, "poll": Place.FIRST}
    queue, names = FairQueue(lambda: 1, per_minute=60), {}
    for name in joining.split():
        ticket = Ticket(ord(name[0]), "story", places.get(name[2:], Place.IN_TURN))
        names[ticket] = name
        queue.join(ticket)
    assert " ".join(names[ticket] for ticket in queue.lanes["story"]) == expected


@pytest.mark.slow
async def test_the_queue_is_bounded_and_shows_people_their_place(start, telegram):
    engine = await (await start()).engine()
    engine.send_signal(signal.SIGSTOP)
    for number in range(MAX_JOBS_EACH):
        telegram.send(1, f"Story {number} is")
    assert "waiting" in await telegram.ask(1, "One too many")
    for user in range(2, 19):
        telegram.send(user, "The kitten")
    place = "You are number 2 in the queue"
    await until(lambda: any(each.get("text") == place + " …" for _, each in telegram.calls))


async def test_a_flood_of_commands_leaves_a_group_its_turn(start, telegram, clock):
    await start()
    clock.set_speed(0)
    for _ in range(100):
        telegram.command(1, "/settings", -500)
    asked = telegram.command(2, "/help", -500)
    await until(lambda: clock.advance(0.001) or telegram.answers(-500, asked))
    clock.set_speed(20)
    await until(lambda: len(telegram.messages[-500]) >= 12)
    texts = [message["text"] for message in telegram.messages[-500].values()]
    assert len(texts) < 20 and sum("too much at once" in text for text in texts) == 1
