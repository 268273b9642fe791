"""The proof before a long job: a Ray program that holds every GPU of a cluster and checks what it was given."""
