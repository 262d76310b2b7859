# From the top of a clone: docker build -f deploy/Dockerfile -t oxios .
FROM debian:bookworm-slim

# Guests can run whatever is installed here, so add the programs that yours need.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl git libseccomp2 python3-venv ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=otel,postgres,python
COPY . /usr/src/oxios
WORKDIR /usr/src/oxios
RUN python3 -m venv /opt/oxios \
    && /opt/oxios/bin/pip install --no-cache-dir --constraint requirements.lock ".[$EXTRAS]" \
    && ln -s /opt/oxios/bin/oxios /usr/local/bin/oxios

RUN groupadd --gid 10001 oxios \
    && useradd --uid 10001 --gid oxios --home-dir /var/lib/oxios oxios \
    && install -d -o oxios -g oxios /var/lib/oxios /srv/work

# A folder inside the volume, since the top of a volume may belong to root.
ENV OXIOS_HOME=/var/lib/oxios/home
USER 10001:10001
WORKDIR /srv/work
ENTRYPOINT ["tini", "--", "oxios"]
CMD ["serve"]
