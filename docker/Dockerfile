# From the repository's root: docker build -f docker/Dockerfile -t rangesight .

FROM python:3.11-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=recordings,realsense,ros2
# hnswlib is compiled here, and would otherwise target the build host's instruction set.
ENV HNSWLIB_NO_NATIVE=1 RANGESIGHT_CACHE=/opt/rangesight/network
COPY . /source
RUN python -m venv --without-pip /opt/rangesight \
    && pip --python /opt/rangesight/bin/python install --no-cache-dir \
        --constraint /source/constraints.txt "/source[${EXTRAS}]"
# Download and prepare the network now, so that the container needs no internet access.
RUN /opt/rangesight/bin/python -c \
    "from rangesight.models import Model; Model.open('/tmp/model.rsm', create=True).close()"

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends libfreenect0.5 libopenni2-0 libusb-1.0-0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --groups plugdev,video --home-dir /data --no-create-home rangesight \
    && install -d -o rangesight -g rangesight /data
COPY --from=build /opt/rangesight /opt/rangesight
# Numba compiles for the CPU that it finds, so its cache belongs in the volume, not in the image.
ENV PATH=/opt/rangesight/bin:$PATH \
    RANGESIGHT_CACHE=/opt/rangesight/network \
    NUMBA_CACHE_DIR=/data/.cache/numba
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["rangesight"]
CMD ["serve", "/data/model.rsm", "--host", "0.0.0.0"]
