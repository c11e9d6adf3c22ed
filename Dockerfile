FROM python:3.15-slim

COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src \
    && rm -r /src \
    && useradd --system --create-home gpubroker \
    && install -d -o gpubroker -m 700 /files /secrets
USER gpubroker
WORKDIR /home/gpubroker

ENTRYPOINT ["gpubroker"]
CMD ["server", "web", "--host", "0.0.0.0"]
