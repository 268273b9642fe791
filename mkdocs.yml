site_name: rayrig
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # which readers would fetch from a third party
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Getting started:
      - getting-started/install.md
      - getting-started/first-job.md
  - Guides:
      - guides/fine-tune.md
      - guides/sweep.md
      - guides/long-job.md
      - guides/serving.md
      - guides/notebook.md
      - guides/azureml.md
      - guides/moving-over.md
  - Concepts:
      - concepts/what-runs-where.md
      - concepts/gpus.md
      - concepts/files.md
      - concepts/shared-machines.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/running.md
      - reference/programs.md
      - reference/environments.md
      - reference/workers.md
      - reference/laptop.md
      - reference/allocations.md
      - reference/schedulers.md
      - reference/azureml.md
      - reference/ray-on-aml.md
      - reference/clusters.md
      - reference/restarts.md
      - reference/progress.md
      - reference/scaling.md
      - reference/history.md
      - reference/usage.md
      - reference/doctor.md
      - reference/troubleshooting.md
      - reference/workloads.md
      - reference/rllib.md
      - reference/llm.md
      - reference/data.md
      - reference/tested.md
      - reference/speed.md
  - For contributors:
      - architecture.md
