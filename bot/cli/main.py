"""The `steerbot` command. Each subcommand imports what it needs, to start quickly."""

import asyncio
import logging
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bot.core import logs
from bot.core.settings import load_settings
from engine.api.errors import InputError
from engine.api.params import DEFAULT_STRENGTH, DEFAULT_TOKENS, FIXED_CANDIDATES, METHODS
from engine.api.topics import normalize

app = typer.Typer(
    help="Continues text on the topic and in the mood that you choose.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def _options(asked: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    if asked:
        print(f"steerbot {version('steerbot')}")
        raise typer.Exit


@app.command()
def run() -> None:
    """Serve the bot on Telegram."""
    from bot.app import serving

    logs.configure(service=True)
    asyncio.run(serving.run(load_settings()))


@app.command()
def chat() -> None:
    """Talk to the bot in this terminal. No token is needed."""
    from bot.cli.chat import converse, with_terminal

    asyncio.run(with_terminal(load_settings(), converse))


@app.command()
def generate(
    text: Annotated[str | None, Argument(help="The text to continue.")] = None,
    topic: Annotated[str | None, Option(help="Any subject, or “space, cooking, -war”.")] = None,
    sentiment: Annotated[
        str | None, Option(help="Such as positive, joy or clickbait, or any mood by name.")
    ] = None,
    strength: Annotated[float, Option(help="0 to 10.")] = DEFAULT_STRENGTH,
    method: Annotated[str, Option(help=f"{', '.join(METHODS)}.")] = "fast",
    mode: Annotated[str | None, Option(help="story, or plain for any kind of text.")] = None,
    language: Annotated[
        str | None, Option(help="A code such as es, if not the text's own.")
    ] = None,
    samples: Annotated[int, Option(help="Write this many, and keep the best.")] = 1,
    candidates: Annotated[
        int, Option(help="Write this many of each sentence, and keep the best.")
    ] = FIXED_CANDIDATES,
    max_tokens: int = DEFAULT_TOKENS,
    min_tokens: Annotated[int | None, Option(help="Equal to the maximum: exactly so many.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same text.")] = None,
    why: Annotated[
        bool, Option("--why", help="Shade each word by how much steering raised it.")
    ] = False,
    batch: Annotated[
        typer.FileBinaryRead | None,
        Option(help="A JSON Lines file, or - for standard input. The options are its defaults."),
    ] = None,
) -> None:
    """Continue one text, or each line of a file."""
    from bot.cli.generating import generate_batch, generate_one

    options: dict[str, Any] = {
        "topic": topic, "sentiment": sentiment, "strength": strength, "method": method,
        "samples": samples, "max_tokens": max_tokens, "min_tokens": min_tokens, "seed": seed,
        "mode": mode, "language": language, "candidates": candidates,
    }  # fmt: skip
    if text is not None and batch is None:
        asyncio.run(generate_one(load_settings(), text, options, why=why))
    elif batch is not None and text is None:
        if not asyncio.run(generate_batch(load_settings(), batch.fileno(), options)):
            raise typer.Exit(1)
    else:
        raise InputError(
            'Give a text or --batch, as in: steerbot generate "The kitten" --topic space'
        )


@app.command()
def train(
    name: Annotated[str, Argument(help="The head's name. It replaces a head of the same name.")],
    files: Annotated[
        list[Path] | None,
        Argument(help="CSV, TSV or JSON, of texts and labels; or a .txt file for each class."),
    ] = None,
    per_class: Annotated[
        int, Option(min=10, help="The most texts a class takes from a file.")
    ] = 1500,
    text_column: Annotated[str | None, Option(help="Its name, or its number from 1.")] = None,
    label_column: Annotated[str | None, Option(help="Its name, or its number from 1.")] = None,
    classes: Annotated[str, Option(help="Keep only these labels, as in: joy,fear")] = "",
    out: Annotated[
        Path | None, Option(help="A folder for the head, if not the data folder.")
    ] = None,
) -> None:
    """Fit a head to labelled texts. Its labels become choices for /sentiment.

    `steerbot train critic`, with no file, fits the critic to the marked sentences that ship.
    """
    from bot.cli.training import ask_column, train_critic, train_head
    from engine.training.labelled import read_labelled

    only = [normalize(label) for label in classes.split(",") if label.strip()]
    settings = load_settings()
    if not files:
        if name.casefold() != "critic":
            raise InputError(
                f"Give the files to learn from, as in: steerbot train {name} texts.csv"
            )
        return train_critic(settings, out)
    texts = read_labelled(
        files, only, text=text_column, label=label_column, ask=ask_column, report=print
    )
    train_head(settings, name, texts, per_class, out)


@app.command("eval")
def evaluate(
    suite: Annotated[
        list[str] | None,
        Option(
            help="control, stories, dial, safety (the default); memory, words, subjects, emotions, "
            "ablations, rivals, paper; all. With --sheet, one of: passages (the default), "
            "steering, languages, dial, moods, guard, foreign-guard, lurid."
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Fewer texts: a few minutes.")] = False,
    data: Annotated[
        Path | None, Option(help="The public data sets, for the paper's prefixes.")
    ] = None,
    out: Annotated[Path, Option(help="Where results go. A run resumes from it.")] = Path(
        "steerbot-eval"
    ),
    sheet: Annotated[bool, Option("--sheet", help="Write a blind reading's sheet.")] = False,
    grades: Annotated[Path | None, Option(help="Score a reader's grades for it.")] = None,
) -> None:
    """Measure control and fluency, by classifiers or by a reader."""
    settings = load_settings()  # first, since the hub's client reads HF_HOME as it is imported
    from engine.evaluation import reading, run
    from engine.serving.starting import EngineOptions

    if grades:
        return print(reading.score(grades, out))
    heads = [settings.heads_dir]
    options = EngineOptions(
        settings.model, settings.device, heads, settings.languages, settings.guard_model
    )
    measure = run.prepare_reading if sheet else run.evaluate
    print(measure(options, suite or [], data, out, quick=quick))


@app.command()
def bench(
    random: Annotated[
        bool, Option("--random", help="Random weights of the model's shapes.")
    ] = False,
    quick: Annotated[bool, Option("--quick", help="One round, and fewer tokens.")] = False,
    waits: Annotated[bool, Option("--waits", help="Time only what people wait for.")] = False,
    fitting: Annotated[bool, Option("--fitting", help="Time only the training of a head.")] = False,
    out: Annotated[Path | None, Option("--json", help="Also write the figures here.")] = None,
) -> None:
    """Measure speed and memory beside unsteered decoders, and what people wait for."""
    settings = load_settings()  # before the imports, which read HF_HOME
    from bot.cli.models import model_name
    from bot.cli.waits import print_waits
    from engine.bench.fitting import time_fitting
    from engine.bench.run import benchmark
    from engine.model.writers import STANDARD

    if (waits or fitting) and (random or out):
        raise InputError("--waits and --fitting need the real model, and write no JSON.")
    model = STANDARD.name if random and not settings.model else model_name(settings)
    if fitting:
        print(time_fitting(model, settings.device, quick=quick))
    elif not waits:
        setup = (model, settings.device, [settings.heads_dir])
        print(benchmark(*setup, random=random, quick=quick, out=out), end="\n\n", flush=True)
    if waits or not (fitting or random):
        asyncio.run(print_waits(settings, quick=quick))


@app.command()
def worker() -> None:
    """Serve the jobs of the broker at STEERBOT_QUEUE_URL."""
    from bot.engine_client.worker import Worker

    logs.configure(service=True)
    with TemporaryDirectory(prefix="steerbot-heads-") as received:
        asyncio.run(Worker(load_settings(), Path(received)).run())


@app.command()
def doctor() -> None:
    """Check the token, data folder, database, queue, model, languages and device."""
    from bot.cli.doctor import examine

    logs.configure(service=True)
    logging.getLogger("bot").setLevel(logging.WARNING)
    if not asyncio.run(examine(load_settings())):
        raise typer.Exit(1)


@app.command()
def models() -> None:
    """List the models that fit this machine."""
    settings = load_settings()  # before the import, which reads HF_HOME
    from bot.cli.models import list_models

    list_models(settings)


@app.command()
def backup(target: Annotated[Path, Argument(help="A new file.")]) -> None:
    """Copy the database, even while the bot runs."""
    from bot.cli.backup import back_up

    back_up(load_settings(), target)
    print(f"Wrote {target}")


def main() -> None:
    if platform.system() == "Windows":
        sys.exit("steerbot does not run on Windows itself. Use WSL: `wsl --install` sets it up.")
    os.umask(0o077)  # what we write may hold people's text
    logs.configure()
    try:
        app()
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"{error.filename}: {error.strerror}.")
