# From the repository's root: docker build -f deploy/Dockerfile -t gastrorisk .
FROM python:3.15-slim AS build
RUN python -m venv --upgrade-deps /opt/gastrorisk
ENV PATH=/opt/gastrorisk/bin:$PATH PIP_CONSTRAINT=/source/constraints.txt PIP_NO_CACHE_DIR=1
COPY constraints.txt /source/
# First and from PyTorch's own index, since the build on PyPI brings gigabytes of CUDA.
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . /source
# For example: --build-arg EXTRAS='[google]'
ARG EXTRAS=
RUN pip install "/source$EXTRAS"

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/gastrorisk gastrorisk \
    && chmod 700 /var/lib/gastrorisk
COPY --from=build /opt/gastrorisk /opt/gastrorisk
ENV PATH=/opt/gastrorisk/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/gastrorisk
VOLUME /var/lib/gastrorisk
ENTRYPOINT ["gastrorisk"]
CMD ["worker"]
