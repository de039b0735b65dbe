# Pawl's programs and Python package, and the Fashion-MNIST example. See docs/kubernetes.md.
FROM debian:12 AS build
WORKDIR /src
COPY tools/install_deps.sh tools/
# pip fetches Apache Arrow itself.
RUN tools/install_deps.sh no-parquet
COPY . .
# The wheel carries the libraries, so the image below needs none of the packages above.
RUN python3 -m venv /opt/pawl \
    && /opt/pawl/bin/pip wheel --no-deps --wheel-dir /wheels . \
    && /opt/pawl/bin/pip install --no-cache-dir /wheels/*.whl

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates dataset-fashion-mnist python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home pawl \
    && install -d -o pawl -g pawl /job
COPY --from=build /opt/pawl /opt/pawl
# An example writes its run folder beside its job file.
COPY --chown=1000:1000 examples /examples
ENV PATH=/opt/pawl/bin:$PATH
USER 1000:1000
WORKDIR /job
CMD ["pawl", "--help"]
