# Targets: server, site (the default), and cameras, a site that does not train. See docs/install.md.
ARG PYTHON_IMAGE=python:3.14-slim

FROM ${PYTHON_IMAGE} AS build
ENV PATH=/opt/fedmask/bin:$PATH PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
RUN python -m venv /opt/fedmask
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN pip install --constraint constraints.txt --group cameras

FROM build AS build-cameras
COPY . .
RUN pip install --no-deps .

FROM build AS build-full
# One of uv's --torch-backend values, or empty for PyPI's CUDA build.
ARG TORCH_BACKEND=cpu
RUN pip install --constraint constraints.txt uv \
    && uv pip install --python /opt/fedmask --compile-bytecode \
        ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} \
        --constraint constraints.txt --requirement pyproject.toml
COPY . .
RUN pip install --no-deps .

FROM ${PYTHON_IMAGE} AS runtime
# The home directory is the volume. A site's store key and privacy ledger are in .local/state.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/fedmask --shell /usr/sbin/nologin fedmask \
    && install -d -m 700 -o fedmask -g fedmask \
        /var/lib/fedmask /var/lib/fedmask/.local /var/lib/fedmask/.local/state
ENV PATH=/opt/fedmask/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    XDG_CACHE_HOME=/tmp/cache \
    XDG_STATE_HOME=/var/lib/fedmask/.local/state
USER 10001:10001
WORKDIR /var/lib/fedmask
VOLUME /var/lib/fedmask
ENTRYPOINT ["fedmask"]

FROM runtime AS server
COPY --from=build-full /opt/fedmask /opt/fedmask
EXPOSE 8443
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s \
    CMD ["fedmask", "server", "health", "federation"]
CMD ["server", "run", "federation"]

FROM runtime AS client
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s \
    CMD ["fedmask", "client", "health", "site"]
CMD ["client", "run", "site"]

FROM client AS cameras
COPY --from=build-cameras /opt/fedmask /opt/fedmask

FROM client AS site
COPY --from=build-full /opt/fedmask /opt/fedmask
