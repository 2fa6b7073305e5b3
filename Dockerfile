# Untested: this image has never been built.
#
#   docker build -t hashfold .
#   docker run -p 127.0.0.1:6380:6380 -v "$PWD/hashfold.yml:/etc/hashfold/hashfold.yml:ro" hashfold
#
# To be reachable from outside the container, the config must listen on 0.0.0.0:6380.

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make build VERSION="$VERSION" && mkdir /state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/hashfold /usr/bin/hashfold
COPY --from=build --chown=65532:65532 /state /var/lib/hashfold
USER 65532:65532
WORKDIR /var/lib/hashfold
EXPOSE 6380
ENTRYPOINT ["/usr/bin/hashfold"]
CMD ["serve", "--config", "/etc/hashfold/hashfold.yml"]
