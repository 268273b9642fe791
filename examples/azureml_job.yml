# A job of your own that becomes a Ray cluster. Register an environment that has rayrig, then:
#     az ml job create --file azureml_job.yml
type: command
command: rayrig run -- python -c "import ray; ray.init(); print(ray.cluster_resources())"
environment: azureml:with-rayrig@latest
compute: azureml:cpu
distribution:
  type: pytorch
  process_count_per_instance: 1
resources:
  instance_count: 2
  shm_size: 16g
limits:
  timeout: 3600
