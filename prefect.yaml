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

deployments:
  - name: default
    description: Run the stages that are out of date, a task for each.
    entrypoint: flows/pipeline.py:pipeline
    concurrency_limit: 1
    work_pool:
      name: milemark
  - name: ranked
    description: Run a list of overrides on one cache, and rank the results.
    entrypoint: flows/pipeline.py:sweep
    concurrency_limit: 1
    work_pool:
      name: milemark
