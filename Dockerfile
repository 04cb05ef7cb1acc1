# The whole toolkit. This file is linted and its pip line has been run, but the image has not been built.
#   docker build -t edgesel .
#   docker run --rm -v "$PWD:/work" --user "$(id -u):$(id -g)" edgesel demo
# ssh needs a real account: for a board, leave out --user and mount your keys at /home/edgesel/.ssh.
FROM python:3.14-slim-trixie

# The version follows the base image.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 edgesel \
    && install -d -o edgesel /work

COPY pyproject.toml README.md LICENSE /src/
COPY edgesel /src/edgesel
COPY deploy/infer.py /src/deploy/
RUN pip install --no-cache-dir "/src[models]"

# With --user there is no account, and so no name or home, for the caches of edgesel and torch.
ENV USER=edgesel XDG_CACHE_HOME=/tmp/cache XDG_CONFIG_HOME=/tmp/config
USER 1000
WORKDIR /work
ENTRYPOINT ["edgesel"]
CMD ["--help"]
