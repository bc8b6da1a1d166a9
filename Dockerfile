# Any image with Go, a shell and /etc/ssl/certs/ca-certificates.crt can build.
ARG BUILDER_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM $BUILDER_IMAGE AS build
# "cloud" adds Google Cloud Storage and Azure Blob Storage.
ARG BUILD_TAGS=""
ARG VERSION=""
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -tags "$BUILD_TAGS" \
    -ldflags "-s -w -X main.version=$VERSION" -o /out/usr/local/bin/sidecar ./cmd/sidecar
# Docker gives a new volume the mode of its mount point. These are open to all,
# like an emptyDir, because the sidecar runs under whichever UID the agent has.
RUN mkdir -p /out/workspace /out/checkpoints /out/var/lib/sidecar/agent && \
    chmod 777 /out/workspace /out/checkpoints /out/var/lib/sidecar /out/var/lib/sidecar/agent

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
COPY LICENSE /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 7462
HEALTHCHECK --interval=10s --timeout=5s --retries=6 CMD ["sidecar", "health"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
