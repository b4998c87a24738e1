FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /src
COPY pyproject.toml README.md ./
COPY app app
COPY extender extender
RUN UV_PROJECT_ENVIRONMENT=/opt/berth uv sync --no-dev --no-editable --no-cache --compile-bytecode

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
# Kernels are compiled for the CPU that runs them, so their cache is filled at the first start.
ENV PATH=/opt/berth/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
USER 65532:65532
ENTRYPOINT ["berth"]
CMD ["serve"]
