FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /src
COPY pyproject.toml README.md ./
COPY app app
COPY extender extender
# .dockerignore leaves out app/lab, and only the lab needs py-rattler.
RUN UV_PROJECT_ENVIRONMENT=/opt/berth uv sync --no-dev --no-editable --no-cache --compile-bytecode \
  --no-install-package py-rattler
# numba checks a source's time to the nanosecond, and an image keeps only whole seconds.
RUN find /opt/berth -path '*/extender/kernels/*.py' -exec touch -d @1700000000 {} +
WORKDIR /
RUN NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/opt/berth/kernels /opt/berth/bin/python -c "import app.server.serve" \
  && chmod -R a+rX /opt/berth/kernels

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
# The kernels were compiled for any CPU of this architecture.
ENV PATH=/opt/berth/bin:$PATH NUMBA_CPU_NAME=generic
ENV BERTH_KERNELS=/opt/berth/kernels NUMBA_CACHE_DIR=/tmp/kernels
USER 65532:65532
ENTRYPOINT ["berth"]
CMD ["serve"]
