import signal

from hypothesis import given
from hypothesis import strategies as st

from bot.jobs.queue import MOST_JOBS_EACH
from bot.jobs.turnstile import MOST_AT_ONCE, Ticket, Turnstile
from tests.telegram_server.server import until


def test_a_flood_over_many_chats_delays_another_person_by_one_job():
    turnstile = Turnstile(lambda: 1, per_minute=1e6)
    for number in range(500):
        turnstile.join(Ticket(1, f"chat {number % 50}"))
    (running,) = turnstile.admit()
    turnstile.join(other := Ticket(2, "other"))
    assert (list(turnstile.admit()), turnstile.position(other)) == ([], 1)
    turnstile.leave(running)
    assert list(turnstile.admit()) == [other]


def test_someone_over_their_rate_waits_and_others_do_not(monkeypatch):
    now = 100.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    turnstile, served = Turnstile(lambda: 8, per_minute=3), []
    for user in [1] * 5 + [2]:
        turnstile.join(Ticket(user, str(user)))
    for _ in range(25):
        for ticket in list(turnstile.admit()):
            served.append(ticket.user)
            turnstile.leave(ticket)
        now += 1
    assert served == [1, 2, 1, 1, 1]


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from("abcde"))), st.randoms())
def test_every_job_goes_once_in_its_lanes_order_within_the_limits(jobs, random):
    turnstile = Turnstile(lambda: 3, per_minute=1e6)
    tickets, running, order = [Ticket(*job) for job in jobs], [], []
    for ticket in tickets:
        turnstile.join(ticket)
    while turnstile.lanes:
        running += turnstile.admit()
        users = [ticket.user for ticket in running]
        assert len({ticket.lane for ticket in running}) == len(running) <= 3
        assert max(map(users.count, users)) <= MOST_AT_ONCE
        order.append(running.pop(random.randrange(len(running))))
        turnstile.leave(order[-1])
    assert sorted(order, key=lambda t: t.lane) == sorted(tickets, key=lambda t: t.lane)


async def test_the_queue_is_bounded_and_shows_people_their_place(start, telegram):
    engine = await (await start()).engine()
    engine.send_signal(signal.SIGSTOP)
    for number in range(MOST_JOBS_EACH):
        telegram.send(1, f"Story {number} is")
    assert "waiting" in await telegram.ask(1, "One too many")
    for user in range(2, 19):
        telegram.send(user, "The kitten")
    place = "You are number 2 in the queue"
    await until(
        lambda: any(draft["text"] == place for draft in telegram.called("sendMessageDraft"))
    )


async def test_a_flood_of_commands_leaves_a_group_its_turn(start, telegram):
    await start()
    for _ in range(100):
        telegram.command(1, "/settings", -500)
    await telegram.ask(2, "/help", -500)
    texts = [message["text"] for message in telegram.messages[-500].values()]
    assert len(texts) < 20 and sum("too much at once" in text for text in texts) == 1
