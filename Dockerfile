# One image for every service of docker-compose.yml but Postgres.
FROM python:3.11-slim
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source

# The dependencies, in a layer that an edit to the code leaves alone.
ARG EXTRAS=dask,gs,nuplan,s3
COPY constraints.txt pyproject.toml ./
COPY tools tools
RUN case ",$EXTRAS," in *,cuda,*) ;; *) sh tools/install_cpu_torch.sh python ;; esac \
    && python tools/list_dependencies.py "$EXTRAS" > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt \
    && useradd --create-home --uid 1000 milemark \
    && install -d -o milemark /workspace /artifacts

COPY README.md LICENSE dvc.yaml params.yaml prefect.yaml ./
COPY src src
COPY stages stages
COPY flows flows
COPY templates templates
RUN pip install --constraint constraints.txt --no-deps .

ENV DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
USER milemark
WORKDIR /workspace
