# Any image with Python 3.11+ and its venv module will do.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/gpu-bailiff
COPY requirements.lock /src/
RUN /opt/gpu-bailiff/bin/pip install --no-cache-dir --requirement /src/requirements.lock
COPY . /src
RUN /opt/gpu-bailiff/bin/pip install --no-cache-dir --no-deps /src && /opt/gpu-bailiff/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/gpu-bailiff /opt/gpu-bailiff
# It writes only to /tmp, so the root file system can be read-only.
ENV PATH=/opt/gpu-bailiff/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8080 8443
ENTRYPOINT ["gpu-bailiff"]
