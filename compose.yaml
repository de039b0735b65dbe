# Trains examples/fashion_mnist.toml on one shard and two workers: docker compose up --build
# They find each other, and the secret, in the run folder on the volume.
name: pawl

x-member: &member
  image: pawl:local
  pull_policy: never
  init: true
  entrypoint:
    - pawl
    - run
    - /examples/fashion_mnist.toml
    - run.dir=/job/runs/fashion_mnist
    - cluster.shards=1
    - --health_file=/dev/shm/health
  volumes: ["job:/job"]
  stop_grace_period: 2m
  healthcheck:
    test: [CMD-SHELL, "find /dev/shm/health -mmin -1 | grep -q ."]

services:
  shard:
    <<: *member
    build: .
    pull_policy: build
    command: [--role=shard, --index=0, "--listen=0.0.0.0:0", "--advertise=shard:0"]
  worker-0:
    <<: *member
    command: [--role=worker, --index=0]
  worker-1:
    <<: *member
    command: [--role=worker, --index=1]

volumes:
  job:
