# One image for every service of docker-compose.yml but Postgres.
FROM python:3.11-slim

COPY constraints.txt pyproject.toml README.md LICENSE dvc.yaml params.yaml prefect.yaml /source/
COPY src /source/src
COPY stages /source/stages
COPY flows /source/flows
COPY templates /source/templates
ARG EXTRAS=dask,nuplan
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]" \
    && useradd --create-home --uid 1000 milemark \
    && install -d -o milemark /workspace /artifacts

ENV DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    NO_GCE_CHECK=true \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
USER milemark
WORKDIR /workspace
