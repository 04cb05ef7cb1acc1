# Runs exported models on a 64-bit Raspberry Pi OS. From the top of the repository:
#   docker build -f deploy/raspberry-pi/Dockerfile -t edgesel-pi deploy
#   docker run --rm -v "$PWD:/work:ro" edgesel-pi model.onnx photo.jpg
FROM python:3.14-slim-trixie

RUN useradd --create-home --uid 1000 edgesel
USER 1000
COPY raspberry-pi/setup.sh infer.py /opt/edgesel/
RUN PIP_NO_CACHE_DIR=1 sh /opt/edgesel/setup.sh

WORKDIR /work
ENTRYPOINT ["/home/edgesel/.edgesel/venv/bin/python", "/opt/edgesel/infer.py"]
