FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w" -o /image/postroad ./cmd/postroad \
 && mkdir -p /image/etc/postroad /image/var/lib/postroad \
 && mkdir -m 1777 /image/tmp \
 && chown 65532:65532 /image/var/lib/postroad

FROM scratch
COPY --from=build /image /
USER 65532:65532
# Mount the network file and its pki folder here, with `data: /var/lib/postroad` in the file.
ENV POSTROAD_CONFIG=/etc/postroad/network.yaml
VOLUME /var/lib/postroad
EXPOSE 7400/udp 7400/tcp
ENTRYPOINT ["/postroad"]
CMD ["run"]
