# Postgres, MLflow, a Prefect server and a worker. docs/team.md says how to start them.
name: milemark

x-milemark: &milemark
  build: .
  restart: unless-stopped

x-password: &password ${POSTGRES_PASSWORD:?choose a password of letters and digits}

# How the workers reach the logs. A name without a value is passed on if your shell sets it.
x-sources: &sources
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  FSSPEC_S3_ANON:
  FSSPEC_S3_REQUESTER_PAYS:
  FSSPEC_GS_REQUESTER_PAYS:
  GOOGLE_APPLICATION_CREDENTIALS: ${GOOGLE_APPLICATION_CREDENTIALS:+/run/google.json}
  NUPLAN_MAPS_ROOT: ${MILEMARK_MAPS:-${NUPLAN_MAPS_ROOT:-/maps}}

x-patience: &patience
  interval: 5s
  timeout: 5s
  retries: 30

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: milemark
      POSTGRES_PASSWORD: *password
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes:
      - postgres:/var/lib/postgresql/data
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, milemark]

  mlflow:
    <<: *milemark
    command: >-
      python -m milemark.runner.serve mlflow --host 0.0.0.0 --port 5000
      --artifacts /artifacts --proxy-artifacts
    environment:
      PGPASSWORD: *password
      MILEMARK_ALLOWED_HOSTS: mlflow
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://milemark@postgres:5432/mlflow
    volumes:
      - artifacts:/artifacts
    ports:
      - 127.0.0.1:5000:5000
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  prefect:
    <<: *milemark
    command: python -m milemark.runner.serve prefect --host 0.0.0.0 --port 4200
    environment:
      PGPASSWORD: *password
      MILEMARK_ALLOWED_HOSTS: prefect
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://milemark@postgres:5432/prefect
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /home/milemark/ui
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  worker: &worker
    <<: *milemark
    command:
      - sh
      - -c
      - >-
        milemark init . &&
        prefect worker start --pool milemark --type process --run-once &&
        prefect --no-prompt deploy --all &&
        exec prefect worker start --pool milemark --type process --with-healthcheck
    environment:
      <<: *sources
      PGPASSWORD: *password
      MILEMARK_DATABASE_URL: postgresql://milemark@postgres:5432/milemark
      MILEMARK_DASK_SCHEDULER: ${MILEMARK_DASK_SCHEDULER:-}
      MILEMARK_MLFLOW_UI: http://127.0.0.1:5000
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
    volumes: &shared
      - workspace:/workspace
      - ${MILEMARK_LOGS:-logs}:/logs:ro
      - ${MILEMARK_MAPS:-maps}:${MILEMARK_MAPS:-/maps}:ro
      - ${GOOGLE_APPLICATION_CREDENTIALS:-/dev/null}:/run/google.json:ro
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

  gpu-worker: # in place of the worker
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: {EXTRAS: "cuda,dask,gs,nuplan,s3"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  dask-scheduler:
    <<: *milemark
    profiles: [dask]
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  dask-worker:
    <<: *milemark
    profiles: [dask]
    # Left to itself, Dask gives a worker of one thread only one core's share of the memory.
    command: >-
      dask worker tcp://dask-scheduler:8786 --nthreads 1 --memory-limit ${MILEMARK_DASK_MEMORY:-8gb}
      --no-dashboard --dashboard-address 127.0.0.1:0
    deploy:
      replicas: ${MILEMARK_DASK_WORKERS:-2}
      resources:
        limits: {memory: "${MILEMARK_DASK_MEMORY:-8gb}"}
    environment: *sources
    volumes: *shared
    depends_on:
      dask-scheduler: {condition: service_healthy}

configs:
  databases:
    # One each: Prefect's and MLflow's migrations collide in a shared database.
    content: |
      CREATE DATABASE mlflow;
      CREATE DATABASE prefect;

volumes:
  postgres:
  artifacts:
  workspace:
  logs:
  maps:
