FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/thinwire \
    && /opt/thinwire/bin/pip install --no-cache-dir --constraint constraints.txt '.[otel]'

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home thinwire \
    && install -d -o thinwire -g thinwire -m 700 /var/lib/thinwire
COPY --from=build /opt/thinwire /opt/thinwire
# Off loopback the gateway refuses to start without THINWIRE_TOKEN or a user.
ENV PATH=/opt/thinwire/bin:$PATH \
    THINWIRE_HOME=/var/lib/thinwire \
    THINWIRE_HOST=0.0.0.0 \
    THINWIRE_PORT=8484
USER 10001:10001
EXPOSE 8484
# http.client, since urllib would send the check through the provider's proxy.
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['THINWIRE_PORT'])); c.request('GET', '/thinwire/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["thinwire"]
CMD ["serve"]
