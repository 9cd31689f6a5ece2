# CPU:  docker build -t steerbot .
# CUDA: docker build -t steerbot --build-arg TORCH=cu130 .   and run with --gpus all
FROM python:3.11-slim-trixie

# Numba shares torch's threads only through libgomp1. `steerbot backup` runs pg_dump, which in this
# Debian release is version 17, as compose.yaml's server is.
# On a GPU, Triton needs a C compiler.
ARG TORCH=cpu
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 postgresql-client \
    $([ "$TORCH" = cpu ] || echo gcc libc6-dev) && rm -r /var/lib/apt/lists

COPY constraints.txt /tmp/
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/${TORCH} torch==2.13.0

COPY pyproject.toml README.md LICENSE /tmp/source/
COPY bot /tmp/source/bot
COPY engine /tmp/source/engine
COPY migrations /tmp/source/migrations
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt /tmp/source \
    && useradd --uid 10001 --create-home steerbot \
    && install -d -o steerbot -g steerbot -m 700 /data

USER steerbot
ENV STEERBOT_DATA_DIR=/data HF_HOME=/data/models
VOLUME /data
WORKDIR /data
ENTRYPOINT ["steerbot"]
CMD ["run"]
