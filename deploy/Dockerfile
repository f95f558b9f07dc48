# The image for CPUs. From the repository's root:
#   docker build --file deploy/Dockerfile --tag stepcredit:0.1.0 .
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS build
# The alfworld extra compiles a planner.
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential cmake
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY requirements.lock .
# torch's default build brings several gigabytes of CUDA. To avoid them, set this to the index of
# PyTorch's CPU builds, which its installation page names.
ARG TORCH_INDEX=
RUN pip install --constraint requirements.lock --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY . .
ARG EXTRAS=train,s3,tensorboard,vision
RUN pip install --constraint requirements.lock ".[$EXTRAS]"

FROM $BASE
COPY --from=build /opt/venv /opt/venv
RUN useradd --uid 10001 --create-home stepcredit
# torch asks for the user's name, which a platform that assigns its own ids has only here.
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 USER=stepcredit
USER 10001
WORKDIR /home/stepcredit
CMD ["stepcredit", "--help"]
