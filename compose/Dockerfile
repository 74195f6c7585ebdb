# From the top of the repository: docker build -f compose/Dockerfile -t orchestrator .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY orchestrator orchestrator
COPY workers workers
RUN python -m venv /opt/orchestrator && /opt/orchestrator/bin/pip install --no-cache-dir --constraint constraints.txt '.[aws]'
COPY compose/trim.py ./
# Placeholders pull images ahead by running this in them, so it must need no library.
RUN apt-get update && apt-get download busybox-static && dpkg --extract busybox-static_*.deb /tmp/busybox \
    && cp "$(find /tmp/busybox -type f -path '*bin/busybox')" /opt/busybox
RUN /opt/orchestrator/bin/python -I trim.py

FROM python:3.11-slim
COPY --from=build /opt/orchestrator /opt/orchestrator
COPY --from=build /opt/busybox /usr/bin/busybox
ENV PATH=/opt/orchestrator/bin:$PATH HOME=/nonexistent
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["orchestrator"]
CMD ["--help"]
