# docker compose --file docker/compose.yaml up --detach --scale worker=4
# docker compose --file docker/compose.yaml run --rm driver topodask run quick --out quick --cluster tls://scheduler:8786
#
# The containers talk by mutual TLS. Only the dashboard is published, on the host's loopback.
x-topodask: &topodask
  image: topodask
  init: true
  volumes: ["data:/data", "keys:/state"]
  environment: &tls
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: &certificate /state/keys/certificate.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: *certificate
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: *certificate
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: *certificate
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: &key /state/keys/key.pem
    DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: *key
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: *key

services:
  keys:
    <<: *topodask
    build: {context: .., dockerfile: docker/Dockerfile}
    command:
      - python
      - -c
      - |
        from topodask.cluster.folder import ClusterFolder, state_folder
        folder = ClusterFolder(state_folder())
        folder.keys.exists() or folder.make_keys()

  scheduler:
    <<: *topodask
    command: dask scheduler --protocol tls --port 8786 --dashboard-address :8787 --preload topodask.cluster.openssl
    ports: ["127.0.0.1:8787:8787"]
    depends_on:
      keys: {condition: service_completed_successfully}

  worker:
    <<: *topodask
    command: >
      dask worker tls://scheduler:8786 --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0
      --worker-class topodask.cluster.worker.Worker
    environment:
      <<: *tls
      NUMBA_NUM_THREADS: "1"  # Dask itself keeps BLAS and OpenMP to one thread
    restart: on-failure
    depends_on: [scheduler]

  driver:
    <<: *topodask
    profiles: [driver]
    depends_on: [scheduler]

volumes:
  data:
  keys:  # `docker compose down --volumes` removes these, and the data too
