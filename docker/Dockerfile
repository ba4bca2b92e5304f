# The nightly service and its dashboard. The build's context is the repository's root.
ARG BASE=debian:bookworm-slim
ARG BUILDER=rust:1.100-bookworm

FROM $BUILDER AS builder
LABEL perfbisect.stage=builder
COPY . /source
WORKDIR /source
RUN if [ -x docker/perfbisect ]; then cp docker/perfbisect /perfbisect; \
    else cargo build --release --locked && cp target/release/perfbisect /perfbisect; fi

FROM $BASE
ARG PACKAGES="g++ make cmake git"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates curl tzdata $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home perfbisect \
    && install -d -o perfbisect -g perfbisect /var/lib/perfbisect /var/cache/perfbisect \
    # The suites' repositories are mounted from the host, and so belong to another user.
    && printf '[safe]\n\tdirectory = *\n' >> /etc/gitconfig
COPY --from=builder /perfbisect /usr/local/bin/
COPY docker/config /etc/perfbisect

USER 10001:10001
WORKDIR /etc/perfbisect
ENV PERFBISECT_STORE=/var/lib/perfbisect PERFBISECT_CACHE=/var/cache/perfbisect PERFBISECT_MACHINE=docker
VOLUME /var/lib/perfbisect /var/cache/perfbisect
EXPOSE 8080
HEALTHCHECK --start-period=1m CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8080/healthz"]
ENTRYPOINT ["perfbisect"]
CMD ["serve", "--listen", "0.0.0.0:8080", "--config", "nightly.yaml"]
