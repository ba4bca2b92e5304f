# One image for the test cluster's controller and nodes. It is for tests: all its containers share one munge key.
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
    && apt-get install -y --no-install-recommends slurmctld slurmd slurm-client munge gcc libc6-dev make git \
    && rm -rf /var/lib/apt/lists/*
RUN install -d -o munge -g munge /run/munge && install -d /var/spool/slurmctld /var/spool/slurmd
COPY slurm.conf /etc/slurm/
COPY daemon /usr/local/bin/
ENTRYPOINT ["daemon"]
