"""The figures that `/metrics` and `/stats` report."""

from prometheus_client import Counter, Gauge, Histogram

QUEUE_DEPTH = Gauge("steerbot_queue_depth", "Jobs accepted and not yet answered")
ANSWERED = Counter("steerbot_jobs", "Jobs answered")
TOKENS = Counter("steerbot_tokens", "Tokens written")
ERRORS = Counter("steerbot_errors", "Errors, by where they arose", ["kind"])
FIRST_TEXT = Histogram(
    "steerbot_first_token_seconds",
    "From accepting a job to its first tokens, which come as a whole sentence",
    buckets=(0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120),
)
TOKEN_RATE = Histogram(
    "steerbot_tokens_per_second", "The pace of each text", buckets=(2, 5, 10, 20, 40, 80, 160, 320)
)

for _kind in ("telegram", "storage", "engine", "broker", "bot"):
    ERRORS.labels(_kind)


def total(metric: Counter | Histogram, ending: str) -> float:
    samples = (sample for family in metric.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith(ending))


def average(metric: Histogram) -> float:
    return total(metric, "_sum") / max(1, total(metric, "_count"))
