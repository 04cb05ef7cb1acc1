# Runs exported models on a Jetson. Put the onnxruntime-gpu wheel for your JetPack in deploy/jetson/, and set
# BASE to NVIDIA's image for your release: l4t-jetpack, or l4t-base on JetPack 4. From the top of the repository:
#   docker build -f deploy/jetson/Dockerfile --build-arg BASE=IMAGE:TAG -t edgesel-jetson deploy
#   docker run --rm --runtime nvidia -v "$PWD:/work:ro" edgesel-jetson model.onnx photo.jpg
# From JetPack 6, CUDA also needs the group of the render device, whose number differs between boards. Add:
#   --group-add "$(stat -c %g /dev/dri/renderD128)"
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE}

# The version follows the base image.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 2000 --groups video edgesel
USER 2000
COPY jetson/ infer.py /opt/edgesel/
# The GPU's libraries are mounted only when the container runs, so the build cannot import the runtime.
RUN PIP_NO_CACHE_DIR=1 SKIP_CHECK=1 sh /opt/edgesel/setup.sh /opt/edgesel/*.whl

WORKDIR /work
ENTRYPOINT ["/home/edgesel/.edgesel/venv/bin/python", "/opt/edgesel/infer.py"]
