# Register with `prefect deploy --all`, from this folder. The worker must see the folder at the same path.
name: milemark

build:
  - prefect.deployments.steps.run_shell_script:
      id: workspace
      script: pwd
      stream_output: false

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ workspace.stdout }}"

# No concurrency_limit: the workspace's lock queues the runs, and a limit's leases are lost when the
# server restarts.
deployments:
  - name: default
    description: Run the stages that are out of date, a task for each.
    entrypoint: flows/pipeline.py:pipeline
    work_pool: &pool
      name: milemark
      job_variables:
        env:
          PREFECT_CLIENT_MAX_RETRIES: "9"  # the waits double, so a run outlasts some 15 minutes without the server
  - name: ranked
    description: Run a list of overrides on one cache, and rank the results.
    entrypoint: flows/pipeline.py:sweep
    work_pool: *pool
  - name: improve
    description: Find the champion's failures, train on them, and promote what is better.
    entrypoint: flows/pipeline.py:improve
    work_pool: *pool
