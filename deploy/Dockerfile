# From the repository's root: docker build -f deploy/Dockerfile -t afstream:0.1.0 .

FROM python:3.15-slim AS base
ENV PATH=/opt/afstream/bin:$PATH NUMBA_CACHE_DIR=/opt/kernels NUMBA_CPU_FEATURES=""

# numba's cache is keyed by CPU. A fixed target keeps it valid on every node, whichever machine built it.
FROM base AS target-amd64
ENV NUMBA_CPU_NAME=x86-64-v3
FROM base AS target-arm64
ENV NUMBA_CPU_NAME=generic

FROM target-${TARGETARCH} AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN deploy/install.sh /opt/afstream

FROM target-${TARGETARCH}
COPY --from=build /opt/afstream /opt/afstream
# numba reads a cache only from a writable directory.
COPY --from=build --chown=10001:10001 /opt/kernels /opt/kernels
USER 10001:10001
ENV AFSTREAM_METRICS_HOST=0.0.0.0 AFSTREAM_METRICS_PORT=9464 AFSTREAM_LOG_FORMAT=json
EXPOSE 9464
ENTRYPOINT ["afstream"]
CMD ["run"]
