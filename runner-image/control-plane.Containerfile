# A control plane: etcd and the Kubernetes programs of one version, under the runner.
# hack/images builds this; to do it by hand, give a folder that holds a built `playpen`,
# kube-apiserver, kube-controller-manager and kube-scheduler as the context:
#
#   docker build --file runner-image/control-plane.Containerfile FOLDER

ARG BASE=debian:12-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends etcd-server \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*

COPY kube-apiserver kube-controller-manager kube-scheduler /usr/local/bin/

# Last, so that a new binary reuses the other layers.
COPY playpen /usr/local/bin/playpen
# Fails here, and not in the cluster, if the base's C library is too old.
RUN ["playpen", "--version"]

USER 65532:65532
EXPOSE 6443
ENTRYPOINT ["playpen", "runner"]
