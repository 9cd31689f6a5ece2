"""A story becomes a pointer into a tree of turns, which also holds attempts and one-off replies.

All that this needs of the bot's code as it was is written out here, since that code is gone.
"""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from itertools import product
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Row = dict[str, Any]
Number, Text, Flag, Json = sa.BigInteger(), sa.Text(), sa.Boolean(), sa.JSON(none_as_null=True)

_WRITTEN = {"passage": Text, "steering": Json, "edited": Flag}
_RECORD = {"window": Number, "memory": Json, "brief": Json}
_LINE = {"author_id": Number, "author": Text, "typed": Text, "kind": Text}
_LINE |= {"tally": Json, "replied_to": Text}
_TURN = {"id": Text, "created": sa.Double(), "story_id": Text, "number": Number, "line": Text}
_TURN |= {"ending": Flag} | _WRITTEN
# Each table's required columns, and its optional ones.
_OLD: dict[str, tuple[Row, Row]] = {
    "turn_attempts": ({"turn_id": Text, "number": Number} | _WRITTEN, _RECORD),
    "turns": (
        _TURN | {"undone": Flag},
        _LINE | _RECORD | {"message_id": Number, "attempt": Number},
    ),
    "revisions": (
        {"story_id": Text, "id": Text, "undone": Flag, "changes": Json},
        {"author_id": Number, "attempt": Number},
    ),
    "replies": (
        {"id": Text, "updated": sa.Double(), "user_id": Number, "chat_id": Number}
        | {"prompt": Text, "attempts": Json, "shown": Number},
        {"thread_id": Number, "message_id": Number, "typed": Text, "kind": Text},
    ),
}
_NEW: dict[str, tuple[Row, Row]] = {
    "turns": (
        _TURN | {"tree_id": Text, "opening_id": Text, "line_id": Text}
        | {"attempt": Number, "replacements": Number},
        _LINE | _RECORD | {"parent_id": Text, "editor_id": Number, "edits": Text},
    ),
    "replacements": (
        {"story_id": Text, "id": Text, "ordinal": Number, "number": Number}
        | {"old": Text, "new": Text, "undone": Flag, "changes": Json},
        {"author_id": Number},
    ),
    "wipes": ({"id": Text}, {}),
}  # fmt: skip
_REPAIRS = ("again", "attempt", "edit", "undo", "redo")


def _table(name: str, **columns: Any) -> sa.TableClause:
    return sa.table(name, *(sa.column(column, kind) for column, kind in columns.items()))


def _copy_of(name: str) -> sa.TableClause:
    return _table(f"old_{name}", **_OLD[name][0], **_OLD[name][1])


turns, replacements = (_table(n, **_NEW[n][0], **_NEW[n][1]) for n in ("turns", "replacements"))
stories = _table(
    "stories", id=Text, created=sa.Double(), updated=sa.Double(), chat_id=Number, thread_id=Number,
    starter_id=Number, title=Text, current=Flag, one_off=Flag, tree_id=Text, head_id=Text,
    undone=Json, window=Number, memory=Json, steering=Json, never=Json,
)  # fmt: skip
links = _table(
    "story_messages", chat_id=Number, message_id=Number, story_id=Text, entry_id=Text, shows=Flag
)
jobs = _table("jobs", id=Text, kind=Text, state=Text, lane=Text, details=Json, outcome=Json)
offers = _table("offers", id=Text, story_id=Text, actions=Json, aim=Json)


def _added_columns() -> dict[str, list[sa.Column[Any]]]:
    def required(name: str, kind: Any, default: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False, server_default=default)

    return {
        "stories": [
            required("updated", sa.Double, "0"), required("one_off", Flag, sa.false()),
            required("tree_id", Text, ""), required("undone", sa.JSON, "[]"),
            sa.Column("head_id", Text), sa.Column("changed_by", Text),
        ],
        "story_messages": [sa.Column("entry_id", Text), required("shows", Flag, sa.false())],
        "offers": [sa.Column("aim", sa.JSON), sa.Column("repeats", Text)],
    }  # fmt: skip


def _create(
    name: str, shape: tuple[Row, Row], key: list[str], *more: Any, indexes: str = ""
) -> None:
    columns = [sa.Column(column, kind, nullable=False) for column, kind in shape[0].items()]
    columns += [sa.Column(column, kind) for column, kind in shape[1].items()]
    for column, parent in {"story_id": "stories", "turn_id": "turns"}.items():
        if column in shape[0]:
            link: Row = {"name": f"fk_{name}_{column}", "ondelete": "CASCADE"}
            more += (sa.ForeignKeyConstraint([column], [f"{parent}.id"], **link),)
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"), *more)
    for column in indexes.split():
        op.create_index(f"ix_{name}_{column}", name, [column])


def _reindex(table: str, column: str, *others: str) -> None:
    op.drop_index(f"ix_{table}_{column}", table)
    op.create_index(f"ix_{table}_{column}", table, [column, *others])


def _rows(query: Any) -> list[Row]:
    return [dict(row) for row in op.get_bind().execute(query).mappings()]


def upgrade() -> None:
    for name, (required, _optional) in _OLD.items():
        op.execute(f"CREATE TABLE old_{name} AS SELECT * FROM {name}")
        op.drop_table(name)
        key = next(column for column in ("story_id", "turn_id", "id") if column in required)
        op.create_index(f"ix_old_{name}", f"old_{name}", [key])
    for table, columns in _added_columns().items():
        for column in columns:
            op.add_column(table, column)
    for column_name in ("draft", "revised"):  # a summary that was being written afresh
        op.drop_column("stories", column_name)
    _reindex("stories", "chat_id", "one_off")
    _reindex("story_messages", "story_id", "message_id")
    op.create_index("ix_story_messages_entry_id", "story_messages", ["entry_id"])
    unique = sa.UniqueConstraint("tree_id", "parent_id", "attempt", name="uq_turns_tree_id")
    _create("turns", _NEW["turns"], ["id"], unique, indexes="story_id line_id author_id")
    _create("replacements", _NEW["replacements"], ["story_id", "id"])
    _create("wipes", _NEW["wipes"], ["id"])

    shown: dict[str, str] = {}
    for story in _rows(sa.select(stories)):
        shown |= _convert_story(story)
    for reply in _rows(sa.select(_copy_of("replies"))):
        _convert_reply(reply)
    _convert_jobs(shown)
    _convert_offers()
    for name in _OLD:
        op.drop_table(f"old_{name}")
    if op.get_bind().scalar(sa.select(turns.c.id).limit(1)) or _is_wipe_due():
        # This finishes an earlier /forget or /delete, and frees the room that the copies took.
        op.execute(_table("wipes", id=Text).insert().values(id="0009"))


def _is_wipe_due() -> bool:
    bind = op.get_bind()
    return bind.dialect.name == "sqlite" and bool(bind.scalar(sa.text("PRAGMA user_version")))


def _insert_turns(rows: list[Row]) -> None:
    blank = dict.fromkeys(_NEW["turns"][1]) | {"replacements": 0, "ending": False, "edited": False}
    if rows:
        filled = [{c.name: (blank | row)[c.name] for c in turns.c} for row in rows]
        op.get_bind().execute(turns.insert(), filled)


def _convert_story(story: Row) -> dict[str, str]:
    """Returns the new id of any turn whose shown attempt has another id than the turn had."""
    old, kept, revisions = map(_copy_of, ("turns", "turn_attempts", "revisions"))
    own = old.c.story_id == story["id"]
    path = _rows(sa.select(old).where(own).order_by(old.c.number))
    attempts: dict[str, dict[int, Row]] = defaultdict(dict)  # of each turn, by their numbers
    for each in _rows(sa.select(kept).join(old, old.c.id == kept.c.turn_id).where(own)):
        attempts[each["turn_id"]][each["number"]] = {
            name: each[name] for name in _WRITTEN | _RECORD
        }
    for turn in path:
        group = attempts[turn["id"]]
        if turn["attempt"] is None:
            turn["attempt"] = max(group, default=-1) + 1
        group[turn["attempt"]] = {"id": turn["id"]}
        for number, each in group.items():
            group[number] = turn | {"id": f"{turn['id']}.{number}", "attempt": number} | each
            group[number]["editor_id"] = turn["author_id"] if group[number]["edited"] else None

    live = [turn for turn in path if not turn["undone"]]
    undone = [turn["id"] for turn in reversed(path) if turn["undone"]]
    for change in _rows(sa.select(revisions).where(revisions.c.story_id == story["id"])):
        if change["changes"]:
            entry = _convert_replacement(change, attempts, live[-1]["number"] if live else 0)
        else:
            entry = _convert_edit(change, live[-1], attempts[live[-1]["id"]])
        undone += [entry] if change["undone"] and entry else []

    rows, shown = [], [attempts[turn["id"]][turn["attempt"]]["id"] for turn in path]
    for turn, parent, shown_id in zip(path, [None, *shown], shown, strict=False):
        for each in attempts[turn["id"]].values():
            place = {"parent_id": parent, "opening_id": shown[0] if parent else each["id"]}
            rows.append(each | place | {"tree_id": story["id"], "line_id": turn["id"]})
        this = (links.c.story_id == story["id"]) & (links.c.message_id == turn["message_id"])
        if turn["message_id"]:
            op.execute(
                links.update().where(this).values(entry_id=shown_id, shows=not turn["undone"])
            )
    _insert_turns(rows)
    op.execute(
        stories.update().where(stories.c.id == story["id"]).values(
            tree_id=story["id"], head_id=shown[len(live) - 1] if live else None, undone=undone,
            updated=max([story["created"], *(turn["created"] for turn in path)]),
        )
    )  # fmt: skip
    return {turn["id"]: new for turn, new in zip(path, shown, strict=True) if new != turn["id"]}


def _convert_edit(change: Row, last: Row, group: dict[int, Row]) -> str | None:
    """Link the edit that could still be undone or redone to what it replaced. Returns its id.

    It gets the id that its Undo button names. Undoing the opening's passage was stored so too.
    """
    if change["attempt"] is None:  # the other side had no passage
        number = change["attempt"] = max(group) + 1
        blank = {"passage": "", "edited": False, "editor_id": None}
        group[number] = last | blank | {"id": f"{last['id']}.{number}", "attempt": number}
    if not (other := group.get(change["attempt"])):
        return None
    shown = group[last["attempt"]]
    later, earlier = (other, shown) if change["undone"] else (shown, other)
    if later["edited"]:
        earlier["id"] = last["id"]
        later |= {"id": change["id"], "editor_id": change["author_id"], "edits": last["id"]}
    return str(later["id"])


def _convert_replacement(change: Row, attempts: dict[str, dict[int, Row]], last: int) -> str | None:
    """Put the turns' earlier texts back, under a replacement that changes them in the same way.

    Only its effects were stored. If they do not tell its words, the texts that it would have
    brought back are kept as further attempts. Returns the replacement's id, if there is one.
    """
    rows = {each["id"]: each for group in attempts.values() for each in group.values()}
    others: dict[str, Row] = defaultdict(dict)  # the other side of each row that it changed
    small = []
    for place, before, after in change["changes"]:
        key, _, field = place.rpartition(".")
        if field not in ("line", "passage"):
            small.append([field if field == "title" else place, before, after])
        elif key in rows:
            sharing = attempts[key].values() if field == "line" else [rows[key]]
            for each in sharing:
                others[each["id"]][field] = after if change["undone"] else before
    unchanged = [
        row[field]
        for row in rows.values()
        for field in ("line", "passage")
        if field not in others.get(row["id"], ())
    ]
    if not (words := _words_of(change["changes"], unchanged)):
        for row_id, texts in others.items():
            group = attempts[row_id if row_id in attempts else row_id.rpartition(".")[0]]
            number = max(group) + 1
            group[number] = rows[row_id] | texts | {"id": f"{row_id}.r", "attempt": number}
        return None
    for row_id, texts in others.items():
        rows[row_id].update({} if change["undone"] else texts)
    kept = {name: change[name] for name in ("story_id", "id", "author_id", "undone")}
    made = {"ordinal": 0, "number": last, "old": words[0], "new": words[1], "changes": small}
    op.execute(replacements.insert().values(kept | made))
    return str(change["id"])


def _words_of(changes: list[list[str]], unchanged: list[str]) -> tuple[str, str] | None:
    """Old and new words that make all of these changes, and no others."""
    pairs = [(before, after) for _, before, after in changes] + [(text, text) for text in unchanged]
    for _place, *texts in changes[:5]:
        before, after = (re.findall(r"\w+|\W", text[:5000]) for text in texts)
        differences = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        _, start, end, new_start, new_end = next(
            (d for d in differences if d[0] != "equal"), ("", 0, 0, 0, 0)
        )
        for left, right in product((0, 2, 4), repeat=2):  # words that old and new both have
            old = "".join(before[max(0, start - left) : end + right]).strip()
            new = "".join(after[max(0, new_start - left) : new_end + right]).strip()
            for words in ((old, new), (old.lower(), new), (old.lower(), new.lower())):
                if all(words) and all(_replaced(*words, a) == b for a, b in pairs):
                    return words
    return None


def _replaced(old: str, new: str, text: str) -> str:
    def in_case(match: re.Match[str]) -> str:
        if match[0].isupper() and len(match[0]) > 1 and not old.isupper():
            return new.upper()
        return new[:1].upper() + new[1:] if match[0][0].isupper() and not old[0].isupper() else new

    words = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in old.split())
    forms = f"(?i:{words})" if old == old.lower() else f"{words}|{re.escape(old.upper())}"
    return re.sub(rf"(?<!\w)(?:{forms})(?!\w)", in_case, text)


def _convert_reply(reply: Row) -> None:
    key, chat_id, time = reply["id"], reply["chat_id"], reply["updated"]
    op.execute(
        stories.insert().values(
            id=key, tree_id=key, head_id=key, created=time, updated=time, chat_id=chat_id,
            thread_id=reply["thread_id"], starter_id=reply["user_id"], title="", current=False,
            one_off=True, window=1,
        )
    )  # fmt: skip
    shared = {"story_id": key, "tree_id": key, "line_id": key, "created": time, "number": 0}
    shared |= {"line": reply["prompt"], "typed": reply["typed"], "kind": reply["kind"]}
    rows = []
    for number, each in enumerate(reply["attempts"]):
        own = key if number == reply["shown"] else f"{key}.{number}"
        written = {
            "passage": each["text"],
            "steering": each["steering"],
            "brief": each.get("brief"),
        }
        rows.append(shared | written | {"id": own, "opening_id": own, "attempt": number})
    _insert_turns(rows)
    place = {"chat_id": chat_id, "message_id": reply["message_id"]}
    if reply["message_id"] and not _rows(sa.select(links).filter_by(**place)):
        op.execute(links.insert().values(**place, story_id=key, entry_id=key))


def _convert_jobs(shown: dict[str, str]) -> None:
    """A repair that named no turn still means whatever is last, as it did when it was accepted."""
    open_jobs = _rows(sa.select(jobs).where(jobs.c.state != "delivered"))
    for job in open_jobs:
        details, outcome = job["details"], job["outcome"]
        if fork := details.pop("branch_after", None):
            _start_branch(details["story"], shown.get(fork, fork))
        if job["kind"] in _REPAIRS:
            named = details.get("turn")
            details |= {"again": {"in_place": bool(named)}, "attempt": {"line": named}}.get(
                job["kind"], {}
            )
        if outcome.pop("kept", ""):  # an opening's passage was undone, and its line stays
            head = op.get_bind().scalar(sa.select(stories.c.head_id).filter_by(id=details["story"]))
            outcome |= {"message_id": None, "refreshed": [head]}
        if outcome.get("shown"):
            outcome["shown"] = shown.get(outcome["shown"], outcome["shown"])
        if outcome.get("refreshed"):
            outcome["refreshed"] = [shown.get(each, each) for each in outcome["refreshed"]]
        if job["kind"] == "edit" and outcome.get("shown"):
            outcome |= {"message_id": None, "answer": "I have changed the passage."}
        op.execute(jobs.update().filter_by(id=job["id"]).values(details=details, outcome=outcome))


def _start_branch(story_id: str, fork_id: str) -> None:
    """A branch used to be filled by its first job, and is now made when it is asked for."""
    for fork in _rows(sa.select(turns).filter_by(id=fork_id)):
        (source,) = _rows(sa.select(stories).filter_by(id=fork["story_id"]))
        values = {
            name: source[name] for name in ("tree_id", "steering", "never", "memory", "window")
        }
        if fork["number"] < source["window"] > 1:  # its summary covers later turns
            then = {name: (fork["memory"] or {}).get(name, "") for name in ("summary", "cast")}
            values["window"] = fork["window"] if fork["memory"] else 1
            values["memory"] = (source["memory"] or {}) | then
        empty = stories.update().filter_by(id=story_id, head_id=None)
        if op.get_bind().execute(empty.values(**values, head_id=fork_id)).rowcount:
            for each in _rows(sa.select(replacements).filter_by(story_id=source["id"])):
                op.execute(replacements.insert().values(each | {"story_id": story_id}))


def _convert_offers() -> None:
    """A request for agreement to an edit named its turn in a button, and now does so in its aim."""
    for offer in _rows(sa.select(offers).where(offers.c.story_id.is_not(None))):
        for action in offer["actions"]:
            tag, _, turn = action.get("button", "").partition(":")
            if tag == "edit":
                actions = [{"command": "edit", "text": action["text"]}]
                aim = {"story": offer["story_id"], "entry": turn}
                op.execute(
                    offers.update().filter_by(id=offer["id"]).values(actions=actions, aim=aim)
                )


def downgrade() -> None:
    if op.get_bind().scalar(sa.select(turns.c.id).limit(1)):
        raise RuntimeError(
            "The older tables cannot hold a tree of turns. Restore a backup instead."
        )
    for name in _NEW:
        op.drop_table(name)
    op.drop_index("ix_story_messages_entry_id", "story_messages")
    _reindex("stories", "chat_id")
    _reindex("story_messages", "story_id")
    for table, columns in _added_columns().items():
        for column in columns:
            op.drop_column(table, column.name)
    op.add_column("stories", sa.Column("draft", sa.JSON))
    op.add_column("stories", sa.Column("revised", Flag, nullable=False, server_default=sa.false()))
    unique = sa.UniqueConstraint("story_id", "number", name="uq_turns_story_id")
    _create("turns", _OLD["turns"], ["id"], unique, indexes="author_id message_id")
    _create("turn_attempts", _OLD["turn_attempts"], ["turn_id", "number"])
    _create("revisions", _OLD["revisions"], ["story_id"])
    _create("replies", _OLD["replies"], ["id"], indexes="updated user_id message_id")
