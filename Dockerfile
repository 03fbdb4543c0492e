FROM python:3.14-slim AS build
COPY . /source
# Without the `sandbox` extra, so that the image has nothing that fetches and runs other programs.
RUN python -m venv /opt/cabine && /opt/cabine/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.14-slim
COPY --from=build /opt/cabine /opt/cabine
ENV PATH=/opt/cabine/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 10001:10001
ENTRYPOINT ["cabine"]
