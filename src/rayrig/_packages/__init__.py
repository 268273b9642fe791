"""`--requirements`: the job's packages, built with uv before anything is queued, and stored as one file."""
