FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY alembic alembic
COPY app app
COPY client/src client/src
RUN python -m venv /opt/refetch \
    && /opt/refetch/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/refetch /opt/refetch
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data refetch \
    && install -d -o refetch -g refetch -m 700 /data \
    && install -d /etc/refetch
ENV PATH=/opt/refetch/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    REFETCH_DATABASE_URL=sqlite:////data/refetch.db
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
# http.client ignores the proxy variables that may be set for the upstreams.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["refetch"]
CMD ["serve", "--config", "/etc/refetch/refetch.toml", "--host", "0.0.0.0", "--port", "8080"]
