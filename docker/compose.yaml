# One FoundationDB process and `mango serve` on 127.0.0.1:5984:  docker compose -f docker/compose.yaml up
name: mango

x-client: &client
  depends_on:
    configure: { condition: service_completed_successfully }
  volumes: ["cluster:/etc/foundationdb"]

services:
  fdb:
    image: &image foundationdb/foundationdb:7.3.79
    environment:
      FDB_CLUSTER_FILE: /etc/foundationdb/fdb.cluster
      # A host name, because the container's address can change between starts.
      FDB_CLUSTER_FILE_CONTENTS: docker:docker@fdb:4500
    volumes: ["cluster:/etc/foundationdb", "data:/var/fdb/data"]

  configure:
    image: *image
    depends_on: [fdb]
    environment: { FDB_CLUSTER_FILE: /tmp/fdb.cluster }
    entrypoint:
      - sh
      - -c
      # The first command fails if the database already exists; the second verifies that it is available.
      - |
        echo docker:docker@fdb:4500 >/tmp/fdb.cluster
        fdbcli --timeout 60 --exec 'configure new single ssd-redwood-1'
        fdbcli --timeout 60 --exec getversion

  mango:
    <<: *client
    build: { context: .., dockerfile: docker/Dockerfile }
    environment:
      FDB_CLUSTER_FILE: /etc/foundationdb/fdb.cluster
      # If this is unset in the host's environment, the server generates a password and logs it.
      MANGO_ADMIN:
    ports: ["127.0.0.1:5984:5984"]

  test:
    <<: *client
    profiles: [test]
    build: { context: .., dockerfile: docker/Dockerfile, target: source }
    command: [scripts/test, /etc/foundationdb/fdb.cluster]

volumes:
  cluster:
  data:
