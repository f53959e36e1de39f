# `mango` with FoundationDB support. From the project's root: docker build -f docker/Dockerfile -t mango .
ARG FDB_VERSION=7.3.79
FROM foundationdb/foundationdb:${FDB_VERSION} AS fdb

FROM rust:1.100-bookworm AS source
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev && rm -rf /var/lib/apt/lists/*
COPY --from=fdb /usr/lib/libfdb_c.so /usr/lib/
COPY --from=fdb /usr/bin/fdbserver /usr/bin/fdbcli /usr/bin/
WORKDIR /mango-layer
COPY . .

FROM source AS build
RUN cargo build --release --locked --features fdb

FROM debian:bookworm-slim
COPY --from=fdb /usr/lib/libfdb_c.so /usr/lib/
COPY --from=build /mango-layer/target/release/mango /usr/local/bin/
USER nobody
EXPOSE 5984
ENTRYPOINT ["mango"]
CMD ["serve", "--listen", "0.0.0.0:5984"]
